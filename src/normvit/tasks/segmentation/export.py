"""Exports a segmenter whose logits have its image's size."""

from torch import Tensor, nn

from normvit.exporting.graph import Exporter
from normvit.tasks.segmentation.semantic_fpn import pixel_logits


class PixelLogits(nn.Module):
    """A segmenter that takes images of any size and returns logits of the same size."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return pixel_logits(self.model, images)


class SegmenterExporter(Exporter):
    """Exports a segmenter with its padding and upsampling in the graph."""

    def wrapped(self, model: nn.Module) -> nn.Module:
        return PixelLogits(model)

"""Exports a segmenter whose logits have its image's size."""

from torch import Tensor, nn

from normvit.exporting.graph import Exporter
from normvit.tasks.segmentation.semantic_fpn import pixel_logits


class PixelLogits(nn.Module):
    """A segmenter that takes any size and answers at that size."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return pixel_logits(self.model, images)


class SegmenterExporter(Exporter):
    def wrapped(self, model: nn.Module) -> nn.Module:
        return PixelLogits(model)

"""Exports a detector to ONNX, and compares the graph's detections with PyTorch's."""

from typing import Any

import onnx
import torch
from torch import Tensor, nn

from normvit.exporting import agreement
from normvit.exporting.graph import Exporter, Graph
from normvit.tasks.detection import graphs
from normvit.tasks.detection.heads import HEADS
from normvit_runtime.card import Card
from normvit_runtime.tasks.detection.pipeline import USUAL_FLOOR


class DetectorExporter(Exporter):
    """Traces a detector on one image, and wraps that graph in a loop over the batch."""

    tracers = ("torchscript",)

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.head = HEADS[str(card.head)](card)
        self.float_nodes = self.head.float_nodes

    def trace(self, model: nn.Module, example: Tensor, tracer: str) -> onnx.ModelProto:
        return graphs.one_image_graph(self.head, model, example[0])

    def whole(self, core: onnx.ModelProto) -> onnx.ModelProto:
        return graphs.batched(self.head, core)

    def core_input(self, images: Tensor) -> Any:
        return super().core_input(images[0])

    def error(self, core: onnx.ModelProto, model: nn.Module, images: Tensor) -> float:
        """Return the graph's difference from the model, also at thresholds that keep every object and none."""
        errors = []
        for least in (USUAL_FLOOR, 0.0, 1.0):
            found = agreement.run(Graph(self, graphs.with_min_score(core, least)).serialized(), images)
            wanted = [graphs.OneImage(self.head, model)(image, torch.tensor(least)) for image in images]
            errors.append(agreement.objects_error(found, wanted, max(images.shape)))
        return max(errors)

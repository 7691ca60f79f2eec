"""Exports a detector as a .nvt file, and compares the file's detections with PyTorch's."""

import numpy as np
import torch
from torch import Tensor, nn

from normvit.data.batches.windows import padded_to_stride
from normvit.exporting import agreement
from normvit.exporting.native import NativeExporter
from normvit.exporting.network import Network
from normvit.inference.native import Call
from normvit.ops.matching import require
from normvit.tasks.detection.heads import HEADS
from normvit.tasks.detection.heads.light import native
from normvit.tasks.detection.heads.light.head import LightHead
from normvit_runtime.backends.native import NativeBackend
from normvit_runtime.card import Card


class NativeDetectorExporter(NativeExporter):
    """Exports a detector with the light head."""

    def __init__(self, card: Card, model: nn.Module) -> None:
        super().__init__(card, model)
        self.head = HEADS[str(card.head)](card)

    def describe(self, network: Network) -> Call:
        require(isinstance(self.head, LightHead))
        return native.describe(network, self.model, self.head)

    def network_input(self, images: Tensor) -> Tensor:
        return padded_to_stride(images)

    def error(self, backend: NativeBackend, pixels: np.ndarray, images: Tensor) -> float:
        """Return the file's difference from the model at a threshold of 0, as test images hold few objects."""
        found = {name: torch.from_numpy(rows) for name, rows in backend(pixels, min_score=0.0).items()}
        detections = (self.head.detect(self.model, image, 0.0) for image in images)
        wanted = [tuple(objects[name] for name in found) for objects in detections]
        return agreement.objects_error(found, wanted, max(images.shape))

"""One class a pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.data.batches.dense_transforms import SegmentationAugmentation, padded
from normvit.data.batches.loader import Augmentation
from normvit.data.masks import IGNORED
from normvit.metrics import segmentation as metrics
from normvit.models.semantic_fpn import SemanticFPN
from normvit.recipes.settings import Settings
from normvit.tasks.dense import Dense, Resized
from normvit.tasks.protocol import Objective

# Logits enlarged at once. All of 150 classes over a phone's photo would take 7 GB.
_MOST_VALUES = 1 << 26


def pixel_logits(model: nn.Module, images: Tensor) -> Tensor:
    """Backbones need sides that are multiples of 32, and each scale then lines up with the next."""
    height, width = images.shape[2:]
    whole = padded(images, (height + -height % 32, width + -width % 32), 0)
    logits = model(whole.contiguous(memory_format=torch.channels_last)).float()
    return F.interpolate(logits, whole.shape[2:], mode="bilinear")[..., :height, :width]


class PixelCrossEntropy(Objective):
    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, masks = batch
        losses = F.cross_entropy(pixel_logits(self.model, images), masks, ignore_index=IGNORED, reduction="none")
        # Each image weighs the same, so the loss does not depend on how a batch is shared out. No labels give 0.
        return (losses.sum((1, 2)) / (masks != IGNORED).sum((1, 2)).clamp_min(1)).mean()


class Segmentation(Dense):
    metric = "miou"
    class_layers: tuple[str, ...] = ("classifier.",)

    def assemble(self, body: nn.Module) -> nn.Module:
        return SemanticFPN(body, len(self.card.classes), self.card.head_width)

    def augmentation(self, settings: Settings) -> Augmentation:
        return SegmentationAugmentation(self.card.preprocessing, settings)

    def objective(self, model: nn.Module) -> Objective:
        return PixelCrossEntropy(model)

    def predict(self, model: nn.Module, inputs: Sequence[Resized], device: torch.device) -> list[Any]:
        """Class indices at each image's original size."""
        return [_winners(pixel_logits(model, self.tensor(image, device)[None]), image.original) for image in inputs]

    def describe(self, prediction: np.ndarray) -> dict[str, Any]:
        """`mask` has the values that the user's own masks have."""
        values = np.array(self.card.ids, np.uint8 if max(self.card.ids) < 256 else np.uint16)
        shares = np.bincount(prediction.ravel()) / prediction.size
        ranked = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        return {"mask": values[prediction], "classes": {self.card.classes[i]: float(shares[i]) for i in ranked}}

    def judge(self, prediction: np.ndarray, target: np.ndarray) -> metrics.Cells:
        return metrics.cells(prediction, target, len(self.card.classes))

    def summarize(self, judgements: Sequence[metrics.Cells]) -> dict[str, Any]:
        return metrics.summarize(judgements, self.card.classes)


def _winners(logits: Tensor, size: tuple[int, int]) -> np.ndarray:
    best, winners, first = logits.new_tensor(-torch.inf), logits.new_zeros((), dtype=torch.int16), 0
    for part in logits.split(max(1, _MOST_VALUES // (size[0] * size[1])), dim=1):
        scores, indices = F.interpolate(part, size[::-1], mode="bilinear")[0].max(0)
        winners, best = torch.where(scores > best, (indices + first).short(), winners), torch.maximum(best, scores)
        first += part.shape[1]
    return winners.cpu().numpy()

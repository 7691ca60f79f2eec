"""The losses of a segmenter.

Each image weighs the same, so that the loss does not depend on how a batch is split. An image with no labelled pixel
gives 0.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.data.labels.masks import IGNORED
from normvit.tasks import balance
from normvit.tasks.segmentation.semantic_fpn import pixel_logits
from normvit.tasks.task import Objective

# A rare class can be one pixel in ten thousand. Weighed in step with that, it is painted far past its edges.
_MOST_WEIGHT = 5


def _cross_entropy(logits: Tensor, masks: Tensor, weights: Tensor | None = None) -> Tensor:
    losses = F.cross_entropy(logits, masks, weights, ignore_index=IGNORED, reduction="none")
    return (losses.sum((1, 2)) / (masks != IGNORED).sum((1, 2)).clamp_min(1)).mean()


def _dice(logits: Tensor, masks: Tensor) -> Tensor:
    """Return the Dice loss, averaged over the classes in each image, so that small ones count as much as large."""
    truth = masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]
    chances, areas = logits.softmax(1) * (masks != IGNORED)[:, None], truth.sum((2, 3))
    overlaps = 2 * (chances * truth).sum((2, 3)) / (chances.sum((2, 3)) + areas).clamp_min(1)
    return (((1 - overlaps) * (areas > 0)).sum(1) / (areas > 0).sum(1).clamp_min(1)).mean()


class PixelCrossEntropy(Objective):
    """A segmenter under cross-entropy over its labelled pixels."""

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, masks = batch
        return _cross_entropy(pixel_logits(self.model, images), masks)


class BalancedPixelLoss(Objective):
    """A segmenter under class-weighted cross-entropy plus the Dice loss. `counts` are each class's pixels."""

    def __init__(self, model: nn.Module, counts: np.ndarray) -> None:
        super().__init__(model)
        weights = balance.class_weights(counts).clip(max=_MOST_WEIGHT)
        weights /= np.average(weights, weights=counts + 1)
        self.weights = nn.Buffer(torch.from_numpy(weights).float(), persistent=False)

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, masks = batch
        logits = pixel_logits(self.model, images)
        return _cross_entropy(logits, masks, self.weights) + _dice(logits, masks)

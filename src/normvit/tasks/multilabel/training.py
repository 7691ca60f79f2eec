"""Multi-label training: mixes images and their smoothed targets into batches, and applies binary cross-entropy."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.tasks.classification.augmentation import ImageAugmentation
from normvit.tasks.classification.loss import logits_of
from normvit.tasks.task import Objective


class MultilabelAugmentation(ImageAugmentation):
    """A classifier's augmentation, with a smoothed probability for each label as the target."""

    def collate(self, samples: list[tuple[np.ndarray, np.ndarray]]) -> tuple[Tensor, Tensor]:
        images, shares = self.mixed_with_shares([pixels for pixels, _ in samples])
        return images, self.smoothed(shares @ torch.from_numpy(np.stack([truth for _, truth in samples])).float())

    def smoothed(self, probabilities: Tensor) -> Tensor:
        return probabilities * (1 - self.settings.label_smoothing) + self.settings.label_smoothing / 2


class BinaryCrossEntropy(Objective):
    """A classifier under binary cross-entropy. Each label's positive images are scaled by its `weights` entry."""

    def __init__(self, model: nn.Module, weights: np.ndarray) -> None:
        super().__init__(model)
        self.weights = nn.Buffer(torch.from_numpy(weights).float(), persistent=False)

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        logits = logits_of(self.model(images))
        total = F.binary_cross_entropy_with_logits(logits, targets, pos_weight=self.weights, reduction="sum")
        return total / len(images)

"""Cross-entropy with the labels."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from normvit.tasks.task import Objective


class CrossEntropy(Objective):
    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        return F.cross_entropy(logits_of(self.model(images)), targets)


def logits_of(output: Any) -> Tensor:
    """A few timm models add auxiliary outputs in training."""
    return (output[0] if isinstance(output, tuple | list) else output).float()

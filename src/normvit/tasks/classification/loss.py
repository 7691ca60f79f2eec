"""Cross-entropy with the labels."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from normvit.tasks.task import Objective


class CrossEntropy(Objective):
    """A classifier under cross-entropy with soft targets."""

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        return F.cross_entropy(logits_of(self.model(images)), targets)


def logits_of(output: Any) -> Tensor:
    """Return a model's logits in float32, without the auxiliary outputs that a few timm models add in training."""
    return (output[0] if isinstance(output, tuple | list) else output).float()

"""The quality focal loss, which teaches each class score the IoU of its cell's box."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable


def quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each score's cross-entropy with a soft target, weighted by its squared error (Li et al., 2020)."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets).square()


def summed_focal_loss(logits: Tensor, places: tuple[Tensor, ...], targets: Tensor) -> Tensor:
    """Return the sum of `quality_focal_loss`, with these targets at these distinct places and zero at all others."""
    return _SummedFocalLoss.apply(logits, places, targets)


class _SummedFocalLoss(torch.autograd.Function):
    """Finds the loss and its gradient together. That takes half of autograd's passes over the scores."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, places: tuple[Tensor, ...], targets: Tensor) -> Tensor:
        errors, entropies = logits.sigmoid(), F.softplus(logits)
        sigmoid_slopes = torch.addcmul(errors, errors, errors, value=-1)
        errors[places] -= targets
        entropies[places] = F.binary_cross_entropy_with_logits(logits[places], targets, reduction="none")
        # The loss is entropy * error^2, and the entropy's derivative is the error.
        weighted = entropies.mul_(errors)
        total = (weighted * errors).sum()
        ctx.save_for_backward(errors.pow_(3).addcmul_(weighted, sigmoid_slopes, value=2))
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad * ctx.saved_tensors[0], None, None

"""Muon (Jordan et al.) for hidden weight matrices, and AdamW for the rest.

torch's and timm's Muon work in bfloat16, a matrix at a time, which on most CPUs costs more than the model does.
"""

from typing import Any

import torch
from torch import Tensor

from normvit.ops import muon as kernel

_MOMENTUM = 0.95
# The root mean square of a step, in learning rates.
_STEP_SIZE = 0.4


def can_orthogonalize(weight: Tensor) -> bool:
    """Return whether Muon should update a weight. Depthwise filters, RGB stems and small classifiers are too thin."""
    return weight.dim() > 1 and weight.shape[0] > 8 and weight.shape[1] > 3


def orthogonalized(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) matrices near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.AdamW):
    """An optimizer that takes Muon's step in parameter groups marked `orthogonal`, and AdamW's in the others."""

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["orthogonal"]]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group["orthogonal"]:
                self._orthogonal_step(group)

    @torch.no_grad()
    def _orthogonal_step(self, group: dict[str, Any]) -> None:
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
        fused, decay = [], 1 - group["lr"] * group["weight_decay"]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            # Under AdamW's names, which its loading expects.
            state = self.state[weight] = self.state[weight] or {"step": torch.zeros(()), "exp_avg": 0 * weight}
            if kernel.can_step(weight, weight.grad, state["exp_avg"]):
                fused.append((weight, weight.grad, state["exp_avg"]))
                continue
            ahead = weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            by_shape.setdefault(weight.shape, []).append((weight, ahead.flatten(1)))
        kernel.step(fused, _MOMENTUM, decay, group["lr"] * _STEP_SIZE)
        for shape, pairs in by_shape.items():
            steps = orthogonalized(torch.stack([direction for _, direction in pairs]))
            size = group["lr"] * _STEP_SIZE * max(steps.shape[1:]) ** 0.5
            for (weight, _), step in zip(pairs, steps, strict=True):
                weight.mul_(decay).sub_(step.reshape(shape), alpha=size)

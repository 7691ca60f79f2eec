"""Runs a block's whole residual branch as one step of autograd, for training on the CPU.

A small model spends as long between its kernels as in them. A fused branch calls its kernels one after the other, and
keeps for backward only what is expensive to compute again.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from normvit.ops.fused_layers import Tensors


class Body(Protocol):
    """The fused form of the layers between a branch's norm and its residual sum, over (N, H, W, C)."""

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        """Return the output, in the dtype `out` if one is given, and the tensors that backward needs besides x."""

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        """Return the gradients of x, in its dtype, and of the parameters. One that is not `needed` may be None."""

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        """Return the output through PyTorch's operators, for x in float32."""

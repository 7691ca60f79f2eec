"""Whole residual branches as single steps of autograd, for training on the CPU.

A small model spends as long between its kernels as in them. A branch calls its kernels one after the other, keeps only
what is dear to compute again, and has a reference for the gradients that no kernel can give.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor


class Body(Protocol):
    """The layers between a branch's norm and its sum, over (N, H, W, C)."""

    def forward(self, x: Tensor, parameters: Sequence[Any], out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        """The output, in the dtype `out` if one is given, and what backward needs beside x."""

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Sequence[Any], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> list[Any]:
        """The gradients of x, in its dtype, and of the parameters. One that is not `needed` may be None."""

    def reference(self, x: Tensor, parameters: Sequence[Any], saved: Sequence[Tensor]) -> Tensor:
        """The output in plain PyTorch, for x in float32."""

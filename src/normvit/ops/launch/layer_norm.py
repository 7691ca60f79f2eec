"""Calls the CPU's LayerNorm kernels on contiguous (N, ..., C), with float32 parameters."""

import torch
from torch import Tensor

from normvit.ops.launch import kernels


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, dtype: torch.dtype) -> Tensor:
    y = x.new_empty(x.shape, dtype=dtype)
    kernels("cpu").layer_norm_forward(x, weight, bias, eps, y)
    return y


def backward(grad: Tensor, x: Tensor, weight: Tensor, eps: float, residual: Tensor | None) -> list[Tensor]:
    """Return the gradients of x, the weight and the bias. `residual` is added to that of x."""
    grad_x, sums = x.new_empty(x.shape), weight.new_empty((2, len(weight)))
    kernels("cpu").layer_norm_backward(grad, x, weight, eps, residual, grad_x, sums)
    return [grad_x, *sums.unbind()]

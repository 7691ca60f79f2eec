"""The matrix products of a linear layer in training.

PyTorch's float32 product is MKL's, which falls short of an AMD core's speed. There we use our own.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops import cpu
from normvit.ops.dispatch import is_traced, select
from normvit.ops.launch import kernels

# With fewer rows than this, packing the weight costs more than it gains.
_MIN_ROWS = 128


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Not differentiable unless gradients are enabled."""
    if not _uses_kernel(x, weight, bias):
        return F.linear(x, weight, bias)
    outputs, inputs = weight.shape
    y, bias = x.new_empty(*x.shape[:-1], outputs), None if bias is None else bias.contiguous()
    kernels("cpu").linear(x.contiguous().view(-1, inputs), weight, bias, y.view(-1, outputs))
    return y


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """grad^T @ x, for matrices."""
    if not _uses_kernel(grad, x):
        return grad.t() @ x
    result = x.new_empty(grad.shape[1], x.shape[1])
    kernels("cpu").weight_gradient(grad.contiguous(), x.contiguous(), result)
    return result


def _uses_kernel(tall: Tensor, other: Tensor, bias: Tensor | None = None) -> bool:
    # A fixed rule, not a timing, so that every run on a machine gives the same bits.
    return (
        cpu.kernels is not None
        and cpu.kernels.on_amd
        and cpu.kernels.instruction_set != "portable"
        and tall.dtype == other.dtype == torch.float32
        and tall.numel() >= _MIN_ROWS * tall.shape[-1]
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or is_traced())
        and select(tall, other, bias) == "cpu"
    )

"""Calls the CPU's kernels for a whole small MLP: activation(x @ first^T + bias) @ second^T.

The activation is StarReLU if `star` holds its (scale, bias), and otherwise GELU. The factors are rounded to `dtype`.
"""

import torch
from torch import Tensor

from normvit.ops.launch import kernels

# Larger weights and their gradients do not stay in cache, and separate products are then faster.
_MAX_VALUES = 1 << 17
_WIDTH_MULTIPLE = 32


def fits(first: Tensor, second: Tensor) -> bool:
    """Return whether the kernels take an MLP with these weights."""
    hidden, width = first.shape
    is_whole = hidden % _WIDTH_MULTIPLE == width % _WIDTH_MULTIPLE == 0
    return is_whole and hidden * width <= _MAX_VALUES and second.shape == (width, hidden)


def forward(
    x: Tensor,
    first: Tensor,
    bias: Tensor | None,
    star: Tensor | None,
    second: Tensor,
    dtype: torch.dtype,
    out: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    """Return the output, in `out` or else `dtype`, and the activation's input in an order that only backward reads."""
    hidden, y = x.new_empty((*x.shape[:-1], first.shape[0]), dtype=dtype), x.new_empty(x.shape, dtype=out or dtype)
    kernels("cpu").mlp_forward(
        x, first.contiguous(), bias, star, second.contiguous(), dtype == torch.bfloat16, hidden, y
    )
    return y, hidden


def backward(
    grad: Tensor, x: Tensor, hidden: Tensor, first: Tensor, star: Tensor | None, second: Tensor
) -> list[Tensor]:
    """Return the gradients of x and of the two weights, and two rows of gradients for each hidden unit.

    With GELU the first row is that of the first layer's bias. With StarReLU the rows are those of its scale and bias.
    """
    grads = [x.new_empty(x.shape), *(first.new_empty(shape) for shape in (first.shape, second.shape))]
    sums, is_bfloat16 = first.new_empty((2, first.shape[0])), hidden.dtype == torch.bfloat16
    kernels("cpu").mlp_backward(
        grad, x, hidden.contiguous(), first.contiguous(), star, second.contiguous(), is_bfloat16, *grads, sums
    )
    return [*grads, sums]

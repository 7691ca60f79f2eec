"""StarReLU's Triton kernels, over contiguous memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from normvit.ops.gpu.grid import ceil_div, launch, program

_BLOCK = 4096


@triton.jit
def _relu(x: tl.tensor) -> tl.tensor:
    """Return relu(x), keeping NaN, which tl.maximum would drop."""
    return tl.where(x < 0, 0.0, x)


@triton.jit
def _forward(x: tl.tensor, affine: tl.tensor, y: tl.tensor, size: tl.int64, BLOCK: tl.constexpr) -> None:
    at = program() * BLOCK + tl.arange(0, BLOCK)
    active = _relu(tl.load(x + at, at < size, 0.0).to(tl.float32))
    tl.store(y + at, tl.load(affine) * active * active + tl.load(affine + 1), at < size)


@triton.jit
def _backward(
    grad: tl.tensor,
    x: tl.tensor,
    affine: tl.tensor,
    grad_x: tl.tensor,
    partial: tl.tensor,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    at = program() * BLOCK + tl.arange(0, BLOCK)
    active = _relu(tl.load(x + at, at < size, 0.0).to(tl.float32))
    g = tl.load(grad + at, at < size, 0.0).to(tl.float32)
    tl.store(grad_x + at, 2 * tl.load(affine) * active * g, at < size)
    tl.store(partial + 2 * program(), tl.sum(g * active * active))
    tl.store(partial + 2 * program() + 1, tl.sum(g))


def star_relu_forward(x: Tensor, affine: Tensor, y: Tensor) -> None:
    launch(_forward, ceil_div(x.numel(), _BLOCK), x, affine, y, x.numel(), BLOCK=_BLOCK, num_warps=8)


def star_relu_backward(grad: Tensor, x: Tensor, affine: Tensor, grad_x: Tensor, grad_affine: Tensor) -> None:
    partial = affine.new_empty(ceil_div(x.numel(), _BLOCK), 2)
    launch(_backward, len(partial), grad, x, affine, grad_x, partial, x.numel(), BLOCK=_BLOCK, num_warps=8)
    torch.sum(partial, 0, out=grad_affine)

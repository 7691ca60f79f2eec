"""Calls BiNorm's kernels on (N, tokens, heads, d). Only d must be contiguous, so slices of qkv need no copy."""

from torch import Tensor

from normvit.ops.launch import empty_like_each, kernels

# Triton holds a head's whole k^T v on the chip, and its products need sides of at least 16.
_TRITON_SIDES = (16, 32, 64, 128)


def triton_side(width: int) -> int:
    """Return the smallest Triton tile side that holds a head of this width, or 0 if none does."""
    for side in _TRITON_SIDES:
        if width <= side:
            return side
    return 0


def empty_outputs(q: Tensor, k: Tensor, v: Tensor, *_: object) -> list[Tensor]:
    return [q.new_empty((*q.shape[:3], v.shape[3]))]


def forward(q: Tensor, k: Tensor, v: Tensor, backend: str) -> list[Tensor]:
    outputs = empty_outputs(q, k, v)
    kernels(backend).binorm_forward(*_with_dense_rows(q, k, v), *outputs)
    return outputs


def backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, backend: str) -> list[Tensor]:
    grads = empty_like_each(q, k, v)
    kernels(backend).binorm_backward(*_with_dense_rows(grad, q, k, v), *grads)
    return grads


def _with_dense_rows(*tensors: Tensor) -> list[Tensor]:
    return [x if x.stride(3) == 1 else x.contiguous() for x in tensors]

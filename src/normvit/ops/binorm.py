"""BiNorm attention."""

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import kernels, select, storable
from normvit.ops.fused import fused_op


def binorm_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """l2(q) @ l2(k^T v) over (N, heads, tokens, d), in time linear in the tokens.

    As in `scaled_dot_product_attention`, q may have its own number of tokens and v its own width.
    """
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(f"q and k need one width, k and v one length; got {q.shape}, {k.shape} and {v.shape}")
    if not torch.jit.is_scripting():
        backend = select(q)
        # The kernels do not broadcast.
        alike = q.dim() == k.dim() == v.dim() == 4 and q.shape[:2] == k.shape[:2] == v.shape[:2]
        # Triton holds a head's whole k^T v in registers.
        fits = backend == "cpu" or (backend == "triton" and max(q.shape[-1], v.shape[-1]) <= 128)
        if fits and alike and q.dtype == k.dtype == v.dtype and v.numel() > 0:
            return _fused(_by_token(q), _by_token(k), _by_token(v), backend)[0].transpose(1, 2).to(q.dtype)
    return reference.binorm(q, k, v)


def _by_token(x: Tensor) -> Tensor:
    """(N, tokens, heads, d) with d dense, so slices of one qkv projection need no copy."""
    x = storable(x).transpose(1, 2)
    return x if x.stride(3) == 1 else x.contiguous()


def by_token_reference(*qkv: Tensor) -> Tensor:
    return reference.binorm(*(x.transpose(1, 2) for x in qkv)).transpose(1, 2)


def _output(q: Tensor, k: Tensor, v: Tensor, *_: object) -> list[Tensor]:
    return [q.new_empty((*q.shape[:3], v.shape[3]))]


def _forward(q: Tensor, k: Tensor, v: Tensor, backend: str) -> list[Tensor]:
    output = _output(q, k, v)
    kernels(backend).binorm_forward(q, k, v, *output)
    return output


def _gradients(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in (q, k, v)]


def _backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, backend: str) -> list[Tensor]:
    grads = _gradients(grad, q, k, v)
    kernels(backend).binorm_backward(grad, q, k, v, *grads)
    return grads


_fused = fused_op(
    "binorm",
    tensors=3,
    forward=_forward,
    backward=_backward,
    fake_forward=_output,
    fake_backward=_gradients,
    reference=by_token_reference,
)

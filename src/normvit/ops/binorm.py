"""BiNorm attention."""

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import select, to_kernel_dtype
from normvit.ops.fused import fused_op
from normvit.ops.launch import binorm as launch


def binorm_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """l2(q) @ l2(k^T v), in time linear in the tokens. It takes the place of `scaled_dot_product_attention`.

    Args:
        q: Queries, (N, heads, queries, d).
        k: Keys, (N, heads, tokens, d).
        v: Values, (N, heads, tokens, e).

    Returns:
        (N, heads, queries, e), in q's dtype.
    """
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(f"q and k need one width, k and v one length; got {q.shape}, {k.shape} and {v.shape}")
    if not torch.jit.is_scripting():
        backend = select(q, k, v)
        # The kernels do not broadcast.
        alike = q.dim() == k.dim() == v.dim() == 4 and q.shape[:2] == k.shape[:2] == v.shape[:2]
        fits = backend == "cpu" or (backend == "triton" and max(q.shape[-1], v.shape[-1]) <= launch.TRITON_MAX_WIDTH)
        if fits and alike and q.dtype == k.dtype == v.dtype and v.numel() > 0:
            return (
                _fused(*[to_kernel_dtype(x).transpose(1, 2) for x in (q, k, v)], backend)[0].transpose(1, 2).to(q.dtype)
            )
    return reference.binorm(q, k, v)


_fused = fused_op("binorm", launch, reference.binorm_tokens_first, tensors=3)

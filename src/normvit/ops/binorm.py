"""BiNorm attention."""

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import requested, select, to_kernel_dtype, triton_works, uses_vibid_kernels
from normvit.ops.fused import fused_op
from normvit.ops.launch import binorm as launch


def binorm_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Return BiNorm attention, l2(q) @ l2(k^T v): a linear-time replacement for `scaled_dot_product_attention`.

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
        if alike and q.dtype == k.dtype == v.dtype and _has_kernel(backend, q, v):
            tokens_first = [to_kernel_dtype(x).transpose(1, 2) for x in (q, k, v)]
            return _fused(*tokens_first, backend)[0].transpose(1, 2).to(q.dtype)
    return reference.binorm(q, k, v)


def _has_kernel(backend: str, q: Tensor, v: Tensor) -> bool:
    """Return whether the backend has a BiNorm kernel for heads of these widths."""
    if backend != "triton":
        return backend == "cpu" and uses_vibid_kernels()
    tile = (launch.triton_side(q.shape[-1]), launch.triton_side(v.shape[-1]))
    # Each tile is compiled separately, and the largest needs more shared memory than some GPUs have.
    return 0 not in tile and (requested() == "triton" or triton_works(q.device, q.dtype, tile))


_fused = fused_op("binorm", launch, reference.binorm_tokens_first, tensors=3, gradients=3, recomputable=False)

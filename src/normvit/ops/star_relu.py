"""StarReLU: scale * relu(x)^2 + bias."""

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import select, to_kernel_dtype
from normvit.ops.fused import fused_op
from normvit.ops.launch import star_relu as launch


def star_relu(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """scale * relu(x)^2 + bias on the best backend.

    Args:
        x: Any shape. The output has its memory format.
        scale: One value.
        bias: One value.
    """
    affine = torch.cat([scale, bias])
    if not torch.jit.is_scripting():
        backend = select(x, affine)
        if backend != "reference" and affine.shape == (2,):
            return _run_kernel(x, affine.float(), backend)
    return reference.star_relu(x, affine)


def _run_kernel(x: Tensor, affine: Tensor, backend: str) -> Tensor:
    """Run the kernel without changing a channels-last tensor's memory format."""
    if x.dim() == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last):
        return _run_kernel(x.permute(0, 2, 3, 1), affine, backend).permute(0, 3, 1, 2)
    return _fused(to_kernel_dtype(x).contiguous(), affine, backend)[0].to(x.dtype)


_fused = fused_op("star_relu", launch, reference.star_relu, tensors=2, gradients=2)

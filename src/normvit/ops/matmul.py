"""The three matrix products of a linear layer in training: its output, its input's gradient and its weight's.

On AMD cores they run on our kernels. MKL's float32 product is slow there, and in bfloat16 the casts and the set-up of
each oneDNN call add half to a small model's products. Our kernels record no graph for autograd.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops import cpu
from normvit.ops.dispatch import is_traced, select
from normvit.ops.launch import kernels

# With fewer rows than this, packing the weight costs more than it gains.
_MIN_ROWS = 128


def autocast_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype in which a linear layer would multiply x, given the current autocast."""
    device = x.device.type
    casts = x.dtype != torch.float64 and not x.is_meta and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if casts else x.dtype


class Matmul(NamedTuple):
    """Matrix products with factors rounded to `dtype`, on our kernels or PyTorch's. `out` sets a result's dtype."""

    dtype: torch.dtype
    on_kernels: bool

    @classmethod
    def for_rows(cls, x: Tensor, dtype: torch.dtype) -> "Matmul":
        """Choose our matmul kernels or PyTorch's, whichever is faster for x. The caller has checked the tensors.

        The weights must be float32.
        """
        return cls(dtype, False) if x.numel() < _MIN_ROWS * x.shape[-1] else cls.fastest(dtype)

    @classmethod
    def fastest(cls, dtype: torch.dtype) -> "Matmul":
        """Choose our matmul kernels or PyTorch's, whichever is faster on this CPU."""
        # A fixed rule, not a timing, so that every run on a machine gives the same bits.
        ours = cpu.kernels
        if ours is None or not (ours.on_amd and cpu.has_wide_vectors()):
            return cls(dtype, False)
        return cls(dtype, dtype == torch.float32 or (dtype == torch.bfloat16 and ours.has_bfloat16_products))

    @classmethod
    def checked(cls, x: Tensor, dtype: torch.dtype, weight: Tensor, *others: Tensor | None) -> "Matmul":
        """Choose our matmul kernels if they can read these tensors and are faster for x, and else PyTorch's."""
        if (
            torch.is_grad_enabled()
            or is_traced()
            or weight.dtype != torch.float32
            or x.dtype not in (dtype, weight.dtype)
        ):
            return cls(dtype, False)
        return cls.for_rows(x, dtype) if x.is_cpu and select(x, weight, *others) == "cpu" else cls(dtype, False)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, out: torch.dtype | None = None) -> Tensor:
        """x @ weight^T + bias."""
        if not self.on_kernels:
            y = F.linear(
                x.to(self.dtype).contiguous(), weight.to(self.dtype), bias if bias is None else bias.to(self.dtype)
            )
            return y.to(out or self.dtype)
        y = x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=out or self.dtype)
        weight, bias = (
            weight if 1 in weight.stride() else weight.contiguous(),
            bias if bias is None else bias.contiguous(),
        )
        kernels("cpu").linear(x.contiguous(), weight, bias, self.dtype == torch.bfloat16, y)
        return y

    def input_gradient(self, grad: Tensor, weight: Tensor, out: torch.dtype | None = None) -> Tensor:
        """grad @ weight."""
        return self.linear(grad, weight.t(), None, out)

    def weight_gradient(self, grad: Tensor, x: Tensor) -> Tensor:
        """grad^T @ x over all leading axes, in float32 from the kernel and otherwise in `dtype`."""
        if not self.on_kernels:
            return grad.reshape(-1, grad.shape[-1]).to(self.dtype).t() @ x.reshape(-1, x.shape[-1]).to(self.dtype)
        result = x.new_empty((grad.shape[-1], x.shape[-1]), dtype=torch.float32)
        kernels("cpu").weight_gradient(grad.contiguous(), x.contiguous(), self.dtype == torch.bfloat16, result)
        return result

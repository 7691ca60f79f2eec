"""A small convolution on our matrix kernels, for training on the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops.description import match_square_conv
from normvit.ops.dispatch import are_kernel_parameters, may_fuse_layers
from normvit.ops.fused_layers import Tensors, run_fused
from normvit.ops.launch import kernels
from normvit.ops.matching import CannotFuse, require
from normvit.ops.matmul import Matmul, autocast_dtype

# A larger weight and its gradient do not stay in cache.
_MAX_VALUES = 200_000
_OUTPUTS_MULTIPLE = 16


def convolve(x: Tensor, conv: Any) -> Tensor:
    """Return conv(x) for (N, C, H, W). The kernel replaces only a small, square `nn.Conv2d`, where it is faster."""
    try:
        require(may_fuse_layers(x) and x.dim() == 4)
        weight, bias, dtype = match_square_conv(conv).weight, conv.bias, autocast_dtype(x)
        pixels, (outputs, channels, side, _), padding = x.permute(0, 2, 3, 1), weight.shape, conv.padding[0]
        require(x.dtype == torch.float32 or (dtype == torch.bfloat16 and torch.is_autocast_enabled("cpu")))
        require(Matmul.for_rows(pixels, dtype).on_kernels and are_kernel_parameters(weight))
        require(bias is None or are_kernel_parameters(bias))
        require(weight.numel() <= _MAX_VALUES and outputs % _OUTPUTS_MULTIPLE == 0)
        require(x.shape[1] == channels and min(x.shape[2:]) + 2 * padding >= side)
    except CannotFuse:
        return conv(x)
    return run_fused(_Conv(conv.stride[0], padding, dtype), pixels.contiguous(), weight, bias).permute(0, 3, 1, 2)


class _Conv(NamedTuple):
    """The forward and backward passes of a convolution. Its inputs are x as (N, H, W, C), the weight and the bias."""

    stride: int
    padding: int
    dtype: torch.dtype

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensors]:
        x, weight, bias = inputs
        sides = ((side + 2 * self.padding - weight.shape[2]) // self.stride + 1 for side in x.shape[1:3])
        y = x.new_empty((x.shape[0], *sides, weight.shape[0]), dtype=self.dtype)
        taps = weight.permute(0, 2, 3, 1).contiguous()
        kernels("cpu").conv_forward(x, taps, bias, self.stride, self.padding, self.dtype == torch.bfloat16, y)
        return y, []

    def backward(self, grad: Tensor, inputs: Tensors, saved: Tensors, needed: Sequence[bool]) -> list[Any]:
        x, weight, bias = inputs
        taps, is_bfloat16 = weight.permute(0, 2, 3, 1).contiguous(), self.dtype == torch.bfloat16
        grad_x, grad_taps = (t.new_empty(t.shape) if needed[i] else None for i, t in enumerate((x, taps)))
        kernels("cpu").conv_backward(grad, x, taps, self.stride, self.padding, is_bfloat16, grad_x, grad_taps)
        grad_bias = None
        if needed[2]:
            grad_bias = bias.new_empty(bias.shape)
            kernels("cpu").sum_rows(grad, None, None, grad_bias[None])
        return [grad_x, None if grad_taps is None else grad_taps.permute(0, 3, 1, 2), grad_bias]

    def reference(self, inputs: Tensors, saved: Tensors) -> Tensor:
        x, weight, bias = inputs
        y = F.conv2d(x.permute(0, 3, 1, 2).float(), weight, bias, self.stride, self.padding)
        return y.permute(0, 2, 3, 1).to(self.dtype)

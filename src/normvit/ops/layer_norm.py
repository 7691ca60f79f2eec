"""LayerNorm beside a convolution under bfloat16 autocast on the CPU, where PyTorch's own is slow and needs a cast."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.ops.dispatch import are_kernel_parameters, is_plain, may_fuse_layers
from normvit.ops.fused import kernels_can_run, reference_gradients
from normvit.ops.launch import layer_norm as launch
from normvit.ops.matmul import autocast_dtype
from normvit.ops.tensors import materialize


def layer_norm(x: Tensor, norm: Any) -> Tensor:
    """norm(x), in bfloat16 where the kernel runs.

    Args:
        x: (N, ..., C).
        norm: Any module. The kernel stands in for a plain `nn.LayerNorm` over C without a bias.
    """
    plain = may_fuse_layers(x) and autocast_dtype(x) == torch.bfloat16 and is_plain(norm, nn.LayerNorm)
    if plain and norm.bias is None and norm.normalized_shape == x.shape[-1:] and are_kernel_parameters(norm.weight):
        return _LayerNorm.apply(x.contiguous(), norm.weight, norm.eps)
    return norm(x)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return launch.forward(x, weight, None, eps, torch.bfloat16)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, (x, weight) = materialize(grad), ctx.saved_tensors
        if kernels_can_run(grad, x, weight):
            return (*launch.backward(grad.contiguous(), x, weight, ctx.eps, None)[:2], None)

        def equation(x: Tensor, weight: Tensor) -> Tensor:
            return F.layer_norm(x.float(), weight.shape, weight, None, ctx.eps).bfloat16()

        return (*reference_gradients(equation, (x, weight), grad), None)

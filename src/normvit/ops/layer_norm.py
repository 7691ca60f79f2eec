"""A LayerNorm that outputs bfloat16, for training under autocast on the CPU. PyTorch's is slow and needs a cast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.ops.dispatch import are_kernel_parameters, may_fuse_layers
from normvit.ops.fused_layers import Tensors, run_fused
from normvit.ops.launch import layer_norm as launch
from normvit.ops.matching import is_fusable
from normvit.ops.matmul import autocast_dtype


def layer_norm(x: Tensor, norm: Any) -> Tensor:
    """Return norm(x), in bfloat16 where the kernel runs.

    Args:
        x: (N, ..., C).
        norm: Any module. The kernel replaces only an `nn.LayerNorm` over C that has no bias.
    """
    fusable = may_fuse_layers(x) and autocast_dtype(x) == torch.bfloat16 and is_fusable(norm, nn.LayerNorm)
    if fusable and norm.bias is None and norm.normalized_shape == x.shape[-1:] and are_kernel_parameters(norm.weight):
        return run_fused(_LayerNorm(norm.eps), x.contiguous(), norm.weight)
    return norm(x)


class _LayerNorm(NamedTuple):
    """The fused forward and backward passes of a LayerNorm that outputs bfloat16. Its inputs are x and the weight."""

    eps: float

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensors]:
        return launch.forward(inputs[0], inputs[1], None, self.eps, torch.bfloat16), []

    def backward(self, grad: Tensor, inputs: Tensors, saved: Tensors, needed: Sequence[bool]) -> list[Any]:
        return launch.backward(grad, inputs[0], inputs[1], self.eps, None)[:2]

    def reference(self, inputs: Tensors, saved: Tensors) -> Tensor:
        x, weight = inputs
        return F.layer_norm(x.float(), weight.shape, weight, None, self.eps).bfloat16()

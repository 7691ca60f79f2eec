"""BatchNorm and the GELU after it as one training op on the CPU. Only the input is kept for backward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.ops.conv import convolve
from normvit.ops.dispatch import are_kernel_parameters, may_fuse_layers
from normvit.ops.fused_layers import Tensors, run_fused
from normvit.ops.launch import kernels
from normvit.ops.matching import is_fusable


def kernels_can_track(x: Tensor, bn: Any) -> bool:
    """Return whether the kernels can update bn's running statistics from x, which is (N, H, W, C)."""
    # A single value has no variance, and that case is left to the layer itself.
    fits = x.dim() == 4 and x.shape[-1] == bn.num_features < x.numel()
    return fits and bn.momentum is not None and bn.track_running_stats


def can_fuse_batch_norm(x: Tensor, bn: Any) -> bool:
    """Return whether the kernels may replace the call of `bn` on x, which is (N, H, W, C)."""
    fusable = is_fusable(bn, nn.BatchNorm2d) and kernels_can_track(x, bn) and may_fuse_layers(x)
    return fusable and are_kernel_parameters(bn.weight, bn.bias, bn.running_mean, bn.running_var)


def statistics(x: Tensor, bn: Any) -> Tensor:
    """Return the mean and 1 / std, as (2, C), by which `bn` normalizes x. In training, update its running ones."""
    if not bn.training:
        return torch.stack([bn.running_mean, torch.rsqrt(bn.running_var + bn.eps)])
    n, c = len(x), x.shape[-1]
    batch = x.new_empty((3, c), dtype=torch.float64)
    kernels("cpu").mvn_moments(x, batch.new_empty((n, 2, c)), batch)
    kernels("cpu").mvn_track(batch, bn.momentum, bn.running_mean, bn.running_var)
    bn.num_batches_tracked.add_(1)
    batch[1].add_(bn.eps).rsqrt_()
    return batch[:2].float()


def finish_gradient(
    grad: Tensor, grad_scale: Tensor | None, x: Tensor, stats: Tensor, weight: Tensor, sums: Tensor, training: bool
) -> list[Tensor]:
    """Return BatchNorm's gradients of x, the weight and the bias, from sums that a kernel has taken.

    Args:
        grad: grad * grad_scale is x's gradient if the statistics are constants. It is overwritten.
        grad_scale: (C,), or None for 1.
        x: Dense (N, ..., C).
        stats: The result of `statistics`.
        weight: BatchNorm's weight.
        sums: (2, C), the sums of the output's gradient and of that times (x - mean).
        training: Whether the statistics were the batch's.
    """
    mean, rstd = stats.unbind()
    grad_bias, grad_weight = sums[0], sums[1] * rstd
    factor = weight * rstd * (-x.shape[-1] / x.numel() if training else 0.0)
    kernels("cpu").scale_add_affine(grad, grad_scale, x, mean, factor * rstd * grad_weight, factor * grad_bias, grad)
    return [grad, grad_weight, grad_bias]


def reference(x: Tensor, weight: Tensor, bias: Tensor, stats: Tensor, eps: float, training: bool) -> Tensor:
    """Return BatchNorm of (N, H, W, C) through PyTorch's operators, without updating the running statistics."""
    mean, rstd = stats.unbind()
    if training:
        variance, mean = torch.var_mean(x, (0, 1, 2), correction=0)
        rstd = torch.rsqrt(variance + eps)
    return (x - mean) * rstd * weight + bias


def run_with_fused_batch_norms(layers: Any, x: Tensor) -> Tensor:
    """Return layers(x) for an `nn.Sequential` over (N, C, H, W), with each BatchNorm and the next GELU as one op."""
    if not is_fusable(layers, nn.Sequential):
        return layers(x)
    remaining = list(layers)
    while remaining:
        layer = remaining.pop(0)
        if x.dim() == 4 and can_fuse_batch_norm(x.permute(0, 2, 3, 1), layer):
            gelu = bool(remaining) and is_fusable(remaining[0], nn.GELU)
            fused, remaining = _BatchNorm(layer, layer.training, gelu), remaining[int(gelu) :]
            x = run_fused(fused, x.permute(0, 2, 3, 1).contiguous(), layer.weight, layer.bias).permute(0, 3, 1, 2)
        else:
            x = convolve(x, layer)
    return x


class _BatchNorm(NamedTuple):
    """The fused forward and backward of BatchNorm and an optional GELU. The inputs are x, the weight and the bias."""

    bn: Any
    training: bool
    gelu: bool

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensors]:
        x, weight, bias = inputs
        stats, y = statistics(x, self.bn), x.new_empty(x.shape)
        kernels("cpu").affine_forward(x, stats[0], stats[1] * weight, bias, self.gelu, y)
        return y, [stats]

    def backward(self, grad: Tensor, inputs: Tensors, saved: Tensors, needed: Sequence[bool]) -> list[Any]:
        (x, weight, bias), (stats,) = inputs, saved
        scale, grad_z, sums = stats[1] * weight, x.new_empty(x.shape), stats.new_empty(stats.shape)
        kernels("cpu").affine_backward(grad, x, stats[0], scale, bias, self.gelu, grad_z, None, sums)
        return finish_gradient(grad_z, scale, x, stats, weight, sums, self.training)

    def reference(self, inputs: Tensors, saved: Tensors) -> Tensor:
        x, weight, bias = inputs
        y = reference(x.float(), weight, bias, saved[0], self.bn.eps, self.training)
        return (F.gelu(y) if self.gelu else y).to(x.dtype)

"""BatchNorm and the GELU after it, in two passes each way on the CPU. Only the input is kept for backward."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.ops.dispatch import are_kernel_parameters, is_plain, may_fuse_layers
from normvit.ops.fused import kernels_can_run, reference_gradients
from normvit.ops.launch import kernels
from normvit.ops.tensors import materialize


def is_plain_gelu(module: Any) -> bool:
    return is_plain(module, nn.GELU) and module.approximate == "none"


def can_fuse_batch_norm(x: Tensor, bn: Any) -> bool:
    """Whether the kernels may stand in for `bn` on x, which is (N, H, W, C)."""
    if not is_plain(bn, nn.BatchNorm2d) or bn.momentum is None or not bn.track_running_stats:
        return False
    # A single value has no variance, and BatchNorm has the message for that.
    fits = x.dim() == 4 and x.shape[-1] == bn.num_features < x.numel()
    return fits and may_fuse_layers(x) and are_kernel_parameters(bn.weight, bn.bias, bn.running_mean, bn.running_var)


def statistics(x: Tensor, bn: Any) -> Tensor:
    """The rows mean and 1 / std by which `bn` normalizes a dense (N, ..., C). In training it learns from x."""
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
    """The gradients of x, the weight and the bias.

    Args:
        grad: Times `grad_scale`, x's gradient if the statistics were constants. It is overwritten.
        grad_scale: (C,), or None for 1.
        x: Dense (N, ..., C).
        stats: What `statistics` gave.
        weight: BatchNorm's.
        sums: (2, C), the sums of the output's gradient and of that times (x - mean).
        training: Whether the statistics were the batch's.
    """
    mean, rstd = stats.unbind()
    grad_bias, grad_weight = sums[0], sums[1] * rstd
    factor = weight * rstd * (-x.shape[-1] / x.numel() if training else 0.0)
    kernels("cpu").scale_add_affine(grad, grad_scale, x, mean, factor * rstd * grad_weight, factor * grad_bias, grad)
    return [grad, grad_weight, grad_bias]


def reference(x: Tensor, weight: Tensor, bias: Tensor, stats: Tensor, eps: float, training: bool) -> Tensor:
    """BatchNorm over (N, H, W, C), which leaves the running statistics alone."""
    mean, rstd = stats.unbind()
    if training:
        variance, mean = torch.var_mean(x, (0, 1, 2), correction=0)
        rstd = torch.rsqrt(variance + eps)
    return (x - mean) * rstd * weight + bias


def batch_norm(x: Tensor, bn: Any, gelu: bool) -> Tensor:
    """bn(x), for what `can_fuse_batch_norm` accepts.

    Args:
        x: (N, H, W, C).
        bn: An `nn.BatchNorm2d`, whose running statistics are used or updated.
        gelu: Whether GELU follows.
    """
    return _BatchNorm.apply(x.contiguous(), bn.weight, bn.bias, bn, gelu)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, bn: Any, gelu: bool) -> Tensor:
        stats, y = statistics(x, bn), x.new_empty(x.shape)
        kernels("cpu").affine_forward(x, stats[0], stats[1] * weight, bias, gelu, y)
        ctx.save_for_backward(x, weight, bias, stats)
        ctx.eps, ctx.training, ctx.gelu = bn.eps, bn.training, gelu
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, saved = materialize(grad), ctx.saved_tensors
        x, weight, bias, stats = saved

        def equation(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            y = reference(x.float(), weight, bias, stats, ctx.eps, ctx.training)
            return (F.gelu(y) if ctx.gelu else y).to(x.dtype)

        if not kernels_can_run(grad, *saved):
            return (*reference_gradients(equation, saved[:3], grad), None, None)
        scale, grad_z, sums = stats[1] * weight, x.new_empty(x.shape), stats.new_empty(stats.shape)
        kernels("cpu").affine_backward(grad.contiguous(), x, stats[0], scale, bias, ctx.gelu, grad_z, None, sums)
        return (*finish_gradient(grad_z, scale, x, stats, weight, sums, ctx.training), None, None)

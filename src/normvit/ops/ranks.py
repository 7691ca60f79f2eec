"""Sums and moments over the ranks of a process group. Groups go by name, which a custom op's schema can carry."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def name_of(group: Any) -> str:
    """The name of a group, or of the default one; empty when there is only one rank."""
    if not (dist.is_available() and dist.is_initialized()):
        return ""
    group = group or dist.group.WORLD
    return group.group_name if dist.get_world_size(group) > 1 else ""


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group_name: Any) -> Tensor:
        ctx.group_name = group_name
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=dist.distributed_c10d._resolve_process_group(group_name))
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _AllReduce.apply(grad, ctx.group_name), None


def sum_over(x: Tensor, group_name: str) -> Tensor:
    return _AllReduce.apply(x, group_name)


@torch.jit.unused
def pool_moments(batch: Tensor, group_name: str) -> Tensor:
    """Each rank's (mean, variance, count) merged. Raw second moments are safe in float64, and take one exchange."""
    mean, variance, count = batch.double()
    first, second, total = sum_over(torch.stack([mean * count, (variance + mean * mean) * count, count]), group_name)
    mean = first / total
    return torch.stack([mean, (second / total - mean * mean).clamp_min(0), total]).to(batch.dtype)

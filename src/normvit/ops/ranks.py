"""Sums and moments over the ranks of a process group. Groups are passed by name, as custom ops take no objects."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def name_of(group: Any) -> str:
    """Return the name of a process group, or of the default one for None. Return "" if there is only one rank."""
    if not (dist.is_available() and dist.is_initialized()):
        return ""
    group = group or dist.group.WORLD
    return group.group_name if dist.get_world_size(group) > 1 else ""


class _AllReduce(torch.autograd.Function):
    """A differentiable sum over the ranks."""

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
    """Return the sum of x over the ranks of the named group."""
    return _AllReduce.apply(x, group_name)


@torch.jit.unused
def pool_moments(batch: Tensor, group_name: str) -> Tensor:
    """Merge the (mean, variance, count) of all ranks, in one exchange of float64 sums."""
    mean, variance, count = batch.double()
    first, second, total = sum_over(torch.stack([mean * count, (variance + mean * mean) * count, count]), group_name)
    mean = first / total
    return torch.stack([mean, (second / total - mean * mean).clamp_min(0), total]).to(batch.dtype)

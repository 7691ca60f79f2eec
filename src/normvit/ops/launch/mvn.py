"""Calls MVN's kernels on (N, ..., C). `reference.mvn` describes the arguments."""

from typing import Any

import torch
from torch import Tensor

from normvit.ops.launch import empty_like_each, kernels
from normvit.ops.ranks import pool_moments, sum_over


def empty_outputs(x: Tensor, *_: object) -> list[Tensor]:
    n, c = x.shape[0], x.shape[-1]
    return [
        x.new_empty(x.shape),
        x.new_empty((n, 2, c), dtype=torch.float64),  # instance_stats: mean, variance
        x.new_empty((3, c), dtype=torch.float64),  # batch_stats: mean, variance, count
        x.new_empty((n, x.numel() // (n * c), 3), dtype=torch.float32),  # layer_stats: pivot, rstd, shift
    ]


def forward(
    x: Tensor, parameters: Tensor, running: Tensor | None, eps: list[float], groups: int, group_name: str, backend: str
) -> list[Tensor]:
    """Return the output, then the instance, batch and layer statistics that backward needs."""
    x, parameters = x.contiguous(), parameters.contiguous()
    y, instance_stats, batch_stats, layer_stats = empty_outputs(x)
    kernels(backend).mvn_moments(x, instance_stats, batch_stats)
    if running is not None:
        batch_stats[:2] = running
    elif group_name:
        batch_stats = pool_moments(batch_stats, group_name)
    kernels(backend).mvn_apply(x, parameters, instance_stats, batch_stats, eps, groups, layer_stats, y)
    return [y, instance_stats, batch_stats, layer_stats]


def recompute(*arguments: Any) -> Tensor:
    """Compute MVN's output again from the saved statistics. It takes `backward`'s arguments from x to `backend`."""
    x, parameters, _, instance_stats, batch_stats, layer_stats, eps, groups, _, backend = arguments
    y = x.new_empty(x.shape)
    inputs = (tensor.contiguous() for tensor in (x, parameters, instance_stats, batch_stats))
    kernels(backend).mvn_apply(*inputs, eps, groups, layer_stats.new_empty(layer_stats.shape), y)
    return y


def backward(
    grad: Tensor,
    x: Tensor,
    parameters: Tensor,
    running: Tensor | None,
    instance_stats: Tensor,
    batch_stats: Tensor,
    layer_stats: Tensor,
    eps: list[float],
    groups: int,
    group_name: str,
    backend: str,
    skip: Tensor | None = None,
    skip_scale: Tensor | None = None,
) -> list[Tensor]:
    """Return the gradients of x and of the parameters. The CPU's kernel can add skip * skip_scale to that of x."""
    grad_x, grad_parameters = empty_like_each(x, parameters)
    instance_sums, batch_sums = instance_stats.new_empty(instance_stats.shape), batch_stats.new_empty((2, x.shape[-1]))
    inputs = (tensor.contiguous() for tensor in (grad, x, parameters, instance_stats, batch_stats))
    shared = (*inputs, eps, groups, layer_stats.contiguous(), instance_sums)
    kernels(backend).mvn_gradient_sums(*shared, batch_sums, grad_parameters)
    if group_name:
        batch_sums = sum_over(batch_sums, group_name)
    sums = batch_sums if running is None else None
    if skip is None:
        kernels(backend).mvn_input_gradient(*shared, sums, grad_x)
    else:
        kernels(backend).mvn_input_gradient_with_skip(*shared, sums, skip, skip_scale, grad_x)
    return [grad_x, grad_parameters]

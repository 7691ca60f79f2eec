"""The Muon optimizer's step as one CPU kernel, for matrices that are small enough to stay in cache."""

from collections.abc import Sequence

import torch
from torch import Tensor

from normvit.ops import cpu
from normvit.ops.dispatch import is_traced, select
from normvit.ops.launch import kernels

# A larger matrix does not stay in cache, and is better shared among threads.
_MAX_VALUES = 1 << 18


def can_step(weight: Tensor, grad: Tensor, average: Tensor) -> bool:
    """Return whether the Muon kernel can update this weight, given its gradient and that one's moving average."""
    return (
        weight.is_cpu
        and weight.dtype == grad.dtype == average.dtype == torch.float32
        and weight.numel() <= _MAX_VALUES
        and not is_traced()
        and select(weight, grad, average) == "cpu"
        and cpu.has_wide_vectors()
    )


def step(parameters: Sequence[tuple[Tensor, Tensor, Tensor]], momentum: float, decay: float, step_size: float) -> None:
    """weight = weight * decay - step_size * sqrt(longer side) * orthogonalized(Nesterov momentum), in place.

    Args:
        parameters: Each weight with its gradient and average. The first axis is the matrix's rows.
        momentum: The factor on the old average.
        decay: The factor on the weight, 1 - learning rate * weight decay.
        step_size: The root mean square of a step.
    """
    if not parameters:
        return
    weights, grads, averages = ([_as_matrix(x) for x in column] for column in zip(*parameters, strict=True))
    kernels("cpu").muon_step(weights, grads, averages, momentum, decay, step_size)
    for (weight, _, average), *results in zip(parameters, weights, averages, strict=True):
        for tensor, matrix in zip((weight, average), results, strict=True):
            if matrix.data_ptr() != tensor.data_ptr():
                tensor.movedim(1, -1).copy_(matrix.view_as(tensor.movedim(1, -1)))
    torch.autograd.graph.increment_version([weight for weight, *_ in parameters])


def _as_matrix(x: Tensor) -> Tensor:
    """Flatten a weight to a matrix in channels-last order, so that the result never depends on its strides."""
    return x.contiguous() if x.dim() == 2 else x.movedim(1, -1).flatten(1).contiguous()

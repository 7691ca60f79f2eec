"""Multi-view normalization, and the running statistics of its batch view."""

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import is_observed, kernels, select, storable
from normvit.ops.fused import fused_op
from normvit.ops.ranks import pool_moments, sum_over


def mvn(
    x: Tensor,
    parameters: Tensor,
    eps: list[float],
    groups: int,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    batches_tracked: Tensor | None,
    momentum: float | None,
    training: bool,
    ranks: str,
) -> Tensor:
    """`reference.mvn` on the best backend, using or updating running statistics as BatchNorm does."""
    if x.dim() < 2 or x.shape[-1] != parameters.shape[1]:
        raise ValueError(f"This norm has {parameters.shape[1]} channels, but its input, channels last, is {x.shape}")
    if x.device != parameters.device:
        raise RuntimeError(f"This norm is on {parameters.device}, but its input is on {x.device}")
    fixed: Tensor | None = None
    if not training and running_mean is not None and running_var is not None:
        fixed = torch.stack([running_mean, running_var])
    y, batch = _normalize(x, parameters, fixed, eps, groups, ranks if training else "")
    # One value has no variance to learn from.
    learns = training and (x.numel() > x.shape[-1] or ranks != "") and not _is_recomputing()
    if learns and running_mean is not None and running_var is not None and batches_tracked is not None:
        batches_tracked.add_(1)
        _track(batch, running_mean, running_var, momentum, batches_tracked)
    return y


def _track(batch: Tensor, mean: Tensor, variance: Tensor, momentum: float | None, batches: Tensor) -> None:
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
        # On a small map, the eight tensor operations that this saves cost as much as a pass over the data.
        if momentum is not None and batch.dtype == torch.float64 and mean.dtype == torch.float32 and not is_observed():
            backend = select(mean)
            if backend != "reference":
                kernels(backend).mvn_track(batch, momentum, mean, variance)
                return
    batch = batch.detach()
    for running, value in [(mean, batch[0]), (variance, batch[1] * batch[2] / (batch[2] - 1))]:
        running.add_((value - running) / batches if momentum is None else (value - running) * momentum)


def _is_recomputing() -> bool:
    """Gradient checkpointing runs forward again during backward, which must not count as a second batch."""
    if torch.jit.is_scripting():
        return False
    else:
        return not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1


def _normalize(
    x: Tensor, parameters: Tensor, fixed: Tensor | None, eps: list[float], groups: int, ranks: str
) -> tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():
        backend = select(x)
        if backend == "triton" and groups > 0:
            # Triton's layer view is taken position by position, so GroupNorm's is added apart.
            others = torch.cat([parameters[:1], 0 * parameters[1:2], parameters[2:]])
            y, batch = _normalize(x, others, fixed, eps, 0, ranks)
            layer = reference.layer_view(x.float().unsqueeze(1).flatten(1, -2), eps[1], groups).reshape(x.shape)
            return (y + parameters[1] * parameters[3] * layer).to(x.dtype), batch
        if backend != "reference":
            y, _, batch, _ = _fused(storable(x).contiguous(), parameters.float(), fixed, eps, groups, ranks, backend)
            return y.to(x.dtype), batch
    return reference.mvn(x, parameters, fixed, eps, groups, ranks)


def _outputs(x: Tensor, *_: object) -> list[Tensor]:
    """y, each sample's moments, the batch's moments, and each position's layer statistics."""
    n, c = x.shape[0], x.shape[-1]
    return [
        x.new_empty(x.shape),
        x.new_empty((n, 2, c), dtype=torch.float64),
        x.new_empty((3, c), dtype=torch.float64),
        x.new_empty((n, x.numel() // (n * c), 3), dtype=torch.float32),
    ]


def _forward(
    x: Tensor, parameters: Tensor, fixed: Tensor | None, eps: list[float], groups: int, ranks: str, backend: str
) -> list[Tensor]:
    y, instance, batch, rows = _outputs(x)
    kernels(backend).mvn_moments(x, instance, batch)
    if fixed is not None:
        batch[:2] = fixed
    elif ranks:
        batch = pool_moments(batch, ranks)
    kernels(backend).mvn_apply(x, parameters, instance, batch, eps, groups, rows, y)
    return [y, instance, batch, rows]


def _replay(
    x: Tensor,
    parameters: Tensor,
    fixed: Tensor | None,
    instance: Tensor,
    batch: Tensor,
    rows: Tensor,
    eps: list[float],
    groups: int,
    ranks: str,
    backend: str,
) -> Tensor:
    y = x.new_empty(x.shape)
    kernels(backend).mvn_apply(x, parameters, instance, batch, eps, groups, torch.empty_like(rows), y)
    return y


def _gradients(grad: Tensor, x: Tensor, parameters: Tensor, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape), parameters.new_empty(parameters.shape)]


def _backward(
    grad: Tensor,
    x: Tensor,
    parameters: Tensor,
    fixed: Tensor | None,
    instance: Tensor,
    batch: Tensor,
    rows: Tensor,
    eps: list[float],
    groups: int,
    ranks: str,
    backend: str,
) -> list[Tensor]:
    grad_x, grad_parameters = _gradients(grad, x, parameters)
    sums, batch_sums = torch.empty_like(instance), batch.new_empty((2, x.shape[-1]))
    shared = (grad, x, parameters, instance, batch, eps, groups, rows, sums)
    kernels(backend).mvn_gradient_sums(*shared, batch_sums, grad_parameters)
    if ranks:
        batch_sums = sum_over(batch_sums, ranks)
    kernels(backend).mvn_input_gradient(*shared, batch_sums if fixed is None else None, grad_x)
    return [grad_x, grad_parameters]


_fused = fused_op(
    "mvn",
    tensors=3,
    forward=_forward,
    backward=_backward,
    fake_forward=_outputs,
    fake_backward=_gradients,
    reference=lambda *inputs: reference.mvn(*inputs)[0],
    replay=_replay,
)

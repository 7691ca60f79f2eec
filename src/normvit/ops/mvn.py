"""Multi-view normalization (MVN), and the running statistics of its batch norm."""

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import is_traced, select, to_kernel_dtype
from normvit.ops.fused import fused_op
from normvit.ops.launch import kernels
from normvit.ops.launch import mvn as launch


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
    group_name: str,
) -> Tensor:
    """Apply multi-view normalization on the best backend, using or updating running statistics as BatchNorm does.

    Args:
        x: (N, ..., C).
        parameters: (5, C), the rows alpha_bn, alpha_ln, alpha_in, weight and bias.
        eps: What the batch, layer and instance views each add to their variance, then the batch view's relative eps.
        groups: The layer view: LayerNorm at 0, RMSNorm at -1, else GroupNorm with this many groups.
        running_mean: (C,), or None to use the batch's statistics always.
        running_var: (C,), or None likewise.
        batches_tracked: The count of batches so far, or None to leave the running statistics as they are.
        momentum: The share of a batch in the running statistics, or None for a cumulative average.
        training: Whether to normalize by the batch's statistics.
        group_name: The process group that pools the batch's statistics, or "" for none.
    """
    if x.dim() < 2 or x.shape[-1] != parameters.shape[1]:
        raise ValueError(f"This norm has {parameters.shape[1]} channels, but its input, channels last, is {x.shape}")
    if x.device != parameters.device:
        raise RuntimeError(f"This norm is on {parameters.device}, but its input is on {x.device}")
    running: Tensor | None = None
    if not training and running_mean is not None and running_var is not None:
        running = torch.stack([running_mean, running_var])
    y, batch = _normalize(x, parameters, running, eps, groups, group_name if training else "")
    # One value has no variance to learn from.
    updates = training and (x.numel() > x.shape[-1] or group_name != "") and not is_recomputing()
    if updates and running_mean is not None and running_var is not None and batches_tracked is not None:
        batches_tracked.add_(1)
        _update_running_stats(batch, running_mean, running_var, momentum, batches_tracked)
    return y


def _update_running_stats(
    batch: Tensor, mean: Tensor, variance: Tensor, momentum: float | None, batches: Tensor
) -> None:
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a branch on this test alone
        # On a small map, the eight tensor operations that this saves cost as much as a pass over the data.
        if momentum is not None and batch.dtype == torch.float64 and not is_traced():
            backend = select(mean, variance, batch)
            if backend != "reference" and _are_dense_float32(mean, variance):
                kernels(backend).mvn_track(batch, momentum, mean, variance)
                return
    batch = batch.detach()
    for buffer, value in [(mean, batch[0]), (variance, batch[1] * batch[2] / (batch[2] - 1))]:
        buffer.add_((value - buffer) / batches if momentum is None else (value - buffer) * momentum)


def _are_dense_float32(*tensors: Tensor) -> bool:
    return all(x.dtype == torch.float32 and x.is_contiguous() for x in tensors)


def is_recomputing() -> bool:
    """Return whether gradient checkpointing is running forward again, which must not count as a second batch."""
    if torch.jit.is_scripting():
        return False
    else:
        return not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1


def _normalize(
    x: Tensor, parameters: Tensor, running: Tensor | None, eps: list[float], groups: int, group_name: str
) -> tuple[Tensor, Tensor]:
    """Return MVN's output and the batch's (mean, variance, count), from a kernel or from the reference."""
    if not torch.jit.is_scripting():
        backend = select(x, parameters, running)
        if backend == "triton" and groups > 0:
            # Triton's layer view is taken position by position, so GroupNorm's is added apart.
            others = torch.cat([parameters[:1], 0 * parameters[1:2], parameters[2:]])
            y, batch = _normalize(x, others, running, eps, 0, group_name)
            layer = reference.layer_view(x.float().unsqueeze(1).flatten(1, -2), eps[1], groups).reshape(x.shape)
            return (y + parameters[1] * parameters[3] * layer).to(x.dtype), batch
        if backend != "reference":
            y, _, batch, _ = _fused(
                to_kernel_dtype(x).contiguous(), parameters.float(), running, eps, groups, group_name, backend
            )
            return y.to(x.dtype), batch
    return reference.mvn(x, parameters, running, eps, groups, group_name)


_fused = fused_op("mvn", launch, lambda *inputs: reference.mvn(*inputs)[0], tensors=3, gradients=2)

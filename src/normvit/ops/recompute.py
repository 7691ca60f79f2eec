"""Linear layers that save memory by computing their input again in backward, instead of keeping it.

This pays when the input comes from a fused op, which keeps its own input anyway and is cheap to run again.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from normvit.ops.matching import is_fusable
from normvit.ops.matmul import Matmul, autocast_dtype

Recompute = Callable[[Sequence[Tensor], Sequence[Any]], Tensor]


class _Source(NamedTuple):
    """How to compute one tensor again, and the version that the tensor had when it was made."""

    version: int
    recompute: Recompute
    saved: Sequence[Tensor]
    constants: Sequence[Any]
    finalizer: object


# The keys are the outputs' ids. torch's weak dictionary of tensors is several times as slow.
_sources: dict[int, _Source] = {}


def register(output: Tensor, recompute: Recompute, saved: Sequence[Tensor], constants: Sequence[Any]) -> None:
    """Record, for as long as `output` lives, that recompute(saved, constants) computes it again."""
    key, forget = id(output), _sources.pop
    _sources[key] = _Source(
        output._version, recompute, saved, constants, weakref.ref(output, lambda _: forget(key, None))
    )


def project(layer: nn.Module, x: Tensor) -> Tensor:
    """Return layer(x). If x was registered as recomputable, it is not kept for backward."""
    if torch.compiler.is_compiling() or type(x) is not Tensor or not x.requires_grad:
        return layer(x)
    source = _sources.pop(id(x), None)
    if source is None or source.version != x._version or not is_fusable(layer, nn.Linear):
        return layer(x)
    if x.dtype != layer.weight.dtype and not torch.is_autocast_enabled(x.device.type):
        return layer(x)  # The layer raises PyTorch's own error about the dtypes.
    return _Linear.apply(x, layer.weight, layer.bias, source)


class _Linear(torch.autograd.Function):
    """A linear layer whose backward pass computes its input again instead of keeping it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, source: _Source) -> Tensor:
        ctx.recompute, ctx.constants = source.recompute, source.constants
        ctx.save_for_backward(weight, *source.saved)
        # The product may be a view, and autograd forbids in-place changes to a view that is returned.
        return Matmul.checked(x, autocast_dtype(x), weight, bias).linear(x, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *saved = ctx.saved_tensors
        x = ctx.recompute(saved, ctx.constants) if ctx.needs_input_grad[1] else None
        matmul = Matmul.checked(grad, grad.dtype, weight, x)
        grad_weight = None if x is None else matmul.weight_gradient(grad, x)
        grad_bias = grad.reshape(-1, grad.shape[-1]).sum(0) if ctx.needs_input_grad[2] else None
        return matmul.input_gradient(grad, weight), grad_weight, grad_bias, None

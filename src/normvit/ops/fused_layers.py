"""Runs several layers as one step of autograd, with a hand-written backward pass. For eager training on the CPU."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from normvit.ops import cpu
from normvit.ops.fused import kernels_can_run, reference_gradients
from normvit.ops.tensors import materialize

# Each is a tensor or None.
Tensors = Sequence[Any]


class FusedLayers(Protocol):
    """The forward pass, backward pass and PyTorch reference of several layers. All three run with autocast off."""

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensors]:
        """Return the output, and the tensors that backward needs besides the inputs."""

    def backward(self, grad: Tensor, inputs: Tensors, saved: Tensors, needed: Sequence[bool]) -> list[Any]:
        """Return the gradient of each input. One that is not `needed` may be None."""

    def reference(self, inputs: Tensors, saved: Tensors) -> Tensor:
        """Return the output through PyTorch's operators, for gradients of gradients and for batched gradients."""


def run_fused(layers: FusedLayers, *inputs: Tensor | None) -> Tensor:
    """Return the layers' output for these inputs, which include their parameters and must all be readable."""
    return _Fused.apply(layers, *inputs)


class _Fused(torch.autograd.Function):
    """The autograd function of several fused layers. Backward falls back to PyTorch where the kernels cannot run."""

    @staticmethod
    def forward(ctx: Any, layers: FusedLayers, *inputs: Tensor | None) -> Tensor:
        # This guard is `torch.autocast(enabled=False)` without its Python.
        with torch._C._DisableAutocast(), cpu.trust:
            y, saved = layers.forward(inputs)
        ctx.save_for_backward(*inputs, *saved)
        ctx.layers, ctx.input_count = layers, len(inputs)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, tensors = materialize(grad), ctx.saved_tensors
        inputs, saved = tensors[: ctx.input_count], tensors[ctx.input_count :]
        with torch._C._DisableAutocast():
            if kernels_can_run(grad, *tensors):
                with cpu.trust:
                    return (None, *ctx.layers.backward(grad.contiguous(), inputs, saved, ctx.needs_input_grad[1:]))
            return (None, *reference_gradients(lambda *own: ctx.layers.reference(own, saved), inputs, grad))

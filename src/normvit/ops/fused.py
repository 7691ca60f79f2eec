"""Turns a pair of kernels into a differentiable `torch.library` custom op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from normvit.ops import recompute
from normvit.ops.dispatch import is_observed

Kernel = Callable[..., list[Tensor]]


def fused_op(
    name: str,
    *,
    tensors: int,
    forward: Kernel,
    backward: Kernel,
    fake_forward: Kernel,
    fake_backward: Kernel,
    reference: Callable[..., Tensor],
    replay: Callable[..., Tensor] | None = None,
) -> Kernel:
    """Register `normvit::name` and return the function that calls it.

    forward(*tensors, *constants, backend) gives the output and any statistics for backward.
    backward(grad, *tensors, *statistics, *constants, backend) gives the gradients of the leading tensors.
    reference(*tensors, *constants) serves gradients of gradients.
    replay(*tensors, *statistics, *constants, backend) gives the output again, so that it need not be kept.
    """
    forward_op = torch.library.custom_op(f"normvit::{name}", forward, mutates_args=())
    backward_op = torch.library.custom_op(f"normvit::{name}_backward", backward, mutates_args=())
    forward_op.register_fake(fake_forward)
    backward_op.register_fake(fake_backward)

    def remember(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.constants = inputs[tensors:]
        ctx.save_for_backward(*inputs[:tensors], *output[1:])
        ctx.set_materialize_grads(False)

    def remember_all(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        remember(ctx, inputs, output)
        ctx.mark_non_differentiable(*output[1:])

    def differentiate(ctx: Any, grad: Tensor | None, kernel: Kernel) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grads: Sequence[Tensor | None]
        if grad is None:
            grads = []
        elif torch.is_grad_enabled():
            inputs = [x.view_as(x) if x is not None and x.requires_grad else x for x in saved[:tensors]]
            wanted = [x for x in inputs if x is not None and x.requires_grad]
            found = iter(torch.autograd.grad(reference(*inputs, *ctx.constants[:-1]), wanted, grad, create_graph=True))
            grads = [next(found) if x is not None and x.requires_grad else None for x in inputs]
        else:
            grads = kernel(grad.contiguous(), *saved, *ctx.constants)
        return (*grads, *[None] * (tensors + len(ctx.constants) - len(grads)))

    def rebuild(saved: Sequence[Tensor], constants: Sequence[Any]) -> Tensor:
        if replay is None or torch.is_grad_enabled():
            return reference(*saved[:tensors], *constants[:-1])
        return replay(*saved, *constants)

    forward_op.register_autograd(
        lambda ctx, grads: differentiate(ctx, grads[0], backward_op), setup_context=remember_all
    )

    # Eager calls skip the dispatcher, whose Python path costs as much as the kernel on a small map.
    def eager_forward(ctx: Any, *inputs: Any) -> tuple[Tensor, list[Tensor]]:
        output = forward(*inputs)
        remember(ctx, inputs, output)
        # Inside a list, the statistics pass autograd by.
        return output[0], output[1:]

    def eager_backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        return differentiate(ctx, grad, backward)

    methods = {"forward": staticmethod(eager_forward), "backward": staticmethod(eager_backward)}
    eager: Any = type(f"normvit::{name}", (torch.autograd.Function,), methods)

    def call(*inputs: Any) -> list[Tensor]:
        if is_observed():
            return forward_op(*inputs)
        output, statistics = eager.apply(*inputs)
        if replay is not None and output.requires_grad:
            recompute.offer(output, rebuild, (*inputs[:tensors], *statistics), inputs[tensors:])
        return [output, *statistics]

    return call

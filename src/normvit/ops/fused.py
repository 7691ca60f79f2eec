"""Turns a pair of kernels into a differentiable `torch.library` custom op."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from normvit.ops import recompute
from normvit.ops.dispatch import is_traced
from normvit.ops.launch import empty_like_each
from normvit.ops.tensors import is_readable, materialize

Kernel = Callable[..., list[Tensor]]


def fused_op(
    name: str,
    launch: ModuleType,
    reference: Callable[..., Tensor],
    *,
    tensors: int,
    gradients: int,
    recomputable: bool = True,
) -> Kernel:
    """Register `normvit::name` and return the function that calls it.

    Args:
        name: The op's name.
        launch: A module of `ops.launch`, with these functions.
            forward(*tensors, *constants, backend) gives the output and any statistics for backward.
            backward(grad, *tensors, *statistics, *constants, backend) gives the gradients of the leading tensors.
            empty_outputs gives forward's shapes, unless its one output is like the first tensor.
            recompute(*tensors, *statistics, *constants, backend) gives the output again, if there are statistics.
        reference: reference(*tensors, *constants) serves for gradients of gradients, and for unreadable tensors.
        tensors: How many of the arguments are tensors or None.
        gradients: How many of those, from the first, get a gradient.
        recomputable: Whether a linear layer that follows may compute the output again, instead of keeping it.
    """
    forward_op = torch.library.custom_op(f"normvit::{name}", launch.forward, mutates_args=())
    backward_op = torch.library.custom_op(f"normvit::{name}_backward", launch.backward, mutates_args=())
    forward_op.register_fake(getattr(launch, "empty_outputs", lambda x, *_: empty_like_each(x)))
    backward_op.register_fake(lambda _, *inputs: empty_like_each(*inputs[:gradients]))
    run_again = getattr(launch, "recompute", lambda *inputs: launch.forward(*inputs)[0])

    def save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.constants = inputs[tensors:]
        ctx.save_for_backward(*inputs[:tensors], *output[1:])
        ctx.set_materialize_grads(False)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        save(ctx, inputs, output)
        ctx.mark_non_differentiable(*output[1:])

    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grads: Sequence[Tensor | None]
        if grad is None:
            grads = []
        elif is_traced() and not torch.is_grad_enabled():
            grads = backward_op(grad, *saved, *ctx.constants)
        elif kernels_can_run(grad := materialize(grad), *saved):
            grads = launch.backward(grad, *saved, *ctx.constants)
        else:
            grads = reference_gradients(lambda *inputs: reference(*inputs, *ctx.constants[:-1]), saved[:tensors], grad)
        return (*grads, *[None] * (tensors + len(ctx.constants) - len(grads)))

    def recompute_output(saved: Sequence[Tensor], constants: Sequence[Any]) -> Tensor:
        if kernels_can_run(*saved):
            return run_again(*saved, *constants)
        return reference(*saved[:tensors], *constants[:-1])

    forward_op.register_autograd(lambda ctx, grads: backward(ctx, grads[0]), setup_context=setup_context)

    # Eager calls skip the dispatcher, whose Python path costs as much as the kernel on a small map.
    def eager_forward(ctx: Any, *inputs: Any) -> tuple[Tensor, list[Tensor]]:
        output = launch.forward(*inputs)
        save(ctx, inputs, output)
        # Autograd ignores tensors inside a list, and the statistics need no gradient.
        return output[0], output[1:]

    methods = {"forward": staticmethod(eager_forward), "backward": staticmethod(lambda ctx, g, _: backward(ctx, g))}
    eager: Any = type(f"normvit::{name}", (torch.autograd.Function,), methods)

    def call(*inputs: Any) -> list[Tensor]:
        if is_traced():
            return forward_op(*inputs)
        output, statistics = eager.apply(*inputs)
        if recomputable and output.requires_grad:
            recompute.register(output, recompute_output, (*inputs[:tensors], *statistics), inputs[tensors:])
        return [output, *statistics]

    return call


def kernels_can_run(*tensors: Tensor | None) -> bool:
    """Return whether backward may use the kernels, which record no graph and cannot read batched tensors."""
    return not torch.is_grad_enabled() and all(x is None or is_readable(x) for x in tensors)


def reference_gradients(
    reference: Callable[..., Tensor], saved: Sequence[Tensor | None], grad: Tensor
) -> list[Tensor | None]:
    """Return the gradient of each saved input that needs one, by running autograd through reference(*saved)."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that a tensor given twice has a gradient for each place.
        inputs = [x.view_as(x) if x is not None and x.requires_grad else x for x in saved]
        output = reference(*inputs)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=create_graph))
    return [next(found) if x is not None and x.requires_grad else None for x in inputs]

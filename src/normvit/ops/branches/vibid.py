"""A residual branch of ViBid: x + keep * (alpha * body(norm(x)) + beta).

Backward computes the norm again, and finds alpha's gradient from that of the body's last weight. So neither the norm's
output nor the body's is kept, and each pass over the stream does several layers' work.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.ops.branches import Body
from normvit.ops.fused import kernels_can_run, reference_gradients
from normvit.ops.launch import kernels, layer_norm
from normvit.ops.tensors import materialize


def residual_branch(
    x: Tensor,
    norm: nn.LayerNorm,
    body: Body,
    dtype: torch.dtype,
    parameters: Sequence[Tensor | None],
    alpha: Tensor,
    beta: Tensor,
    keep: Tensor | None,
) -> Tensor:
    """x + keep * (alpha * body(norm(x)) + beta), for tensors that `dispatch.are_kernel_parameters` accepts.

    Args:
        x: (N, H, W, C) in float32.
        norm: Over C. Only its parameters and eps are read.
        body: One of `vibid_bodies`. Its parameters end with its last layer's weight.
        dtype: What the body takes its input and its gradient in.
        parameters: The body's, then its last layer's bias.
        alpha: (C,).
        beta: (C,).
        keep: (N,), stochastic depth's factor for each sample, or None for 1.
    """
    return _Branch.apply(body, dtype, norm.eps, keep, x.contiguous(), norm.weight, norm.bias, alpha, beta, *parameters)


class _Branch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, body: Body, dtype: torch.dtype, eps: float, *inputs: Any) -> Tensor:
        keep, x, norm_weight, norm_bias, alpha, beta, *parameters, last_bias = inputs
        with torch.autocast("cpu", enabled=False):
            branch, saved = body.forward(layer_norm.forward(x, norm_weight, norm_bias, eps, dtype), parameters, None)
        y = x.new_empty(x.shape)
        kernels("cpu").residual_forward(x, branch, alpha, torch.addcmul(beta, alpha, last_bias), keep, y)
        ctx.save_for_backward(*inputs, *saved)
        ctx.body, ctx.dtype, ctx.eps, ctx.input_count = body, dtype, eps, len(inputs)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, tensors = materialize(grad), ctx.saved_tensors
        inputs, saved = tensors[: ctx.input_count], tensors[ctx.input_count :]
        with torch.autocast("cpu", enabled=False):
            if kernels_can_run(grad, *tensors):
                grads = _gradients(ctx, grad.contiguous(), inputs, saved)
            else:
                grads = reference_gradients(lambda *own: _reference(ctx.body, ctx.eps, own, saved), inputs, grad)
        return (None, None, None, *grads)


def _gradients(ctx: Any, grad: Tensor, inputs: Sequence[Any], saved: Sequence[Tensor]) -> list[Tensor | None]:
    body, dtype, eps, needed = ctx.body, ctx.dtype, ctx.eps, ctx.needs_input_grad[3:]
    keep, x, norm_weight, norm_bias, alpha, _, *parameters, last_weight, last_bias = inputs
    _, _, _, _, alpha_needed, _, *parameters_needed, last_needed, _ = needed
    kept_grad = None if keep is None and dtype == grad.dtype else grad.new_empty(grad.shape, dtype=dtype)
    sums = alpha.new_empty((1, len(alpha)))
    kernels("cpu").sum_rows(grad, keep, kept_grad, sums)
    grad_beta = sums[0]

    # The body is differentiated as if alpha were folded into its last weight.
    row_alpha = alpha.view(-1, *[1] * (last_weight.dim() - 1))
    grad_normed, *grads, grad_folded = body.backward(
        grad if kept_grad is None else kept_grad,
        layer_norm.forward(x, norm_weight, norm_bias, eps, dtype),
        [*parameters, last_weight * row_alpha],
        saved,
        [*parameters_needed, last_needed or alpha_needed],
    )
    grad_alpha = grad_last = None
    if grad_folded is not None:
        grad_folded = grad_folded.float()
        grad_alpha = (grad_folded * last_weight).flatten(1).sum(1).addcmul_(grad_beta, last_bias)
        grad_last = grad_folded.mul_(row_alpha)
    stream = layer_norm.backward(grad_normed, x, norm_weight, eps, grad)
    everything = [None, *stream, grad_alpha, grad_beta, *grads, grad_last, grad_beta * alpha]
    return [gradient if wanted else None for gradient, wanted in zip(everything, needed, strict=True)]


def _reference(body: Body, eps: float, inputs: Sequence[Any], saved: Sequence[Tensor]) -> Tensor:
    keep, x, norm_weight, norm_bias, alpha, beta, *parameters, last_bias = inputs
    normed = F.layer_norm(x, x.shape[-1:], norm_weight, norm_bias, eps)
    branch = alpha * (body.reference(normed, parameters, saved) + last_bias) + beta
    return x + (branch if keep is None else keep.view(-1, 1, 1, 1) * branch)

"""Trains a residual branch of ViBid as one op: x + drop_path(alpha * body(norm(x)) + beta).

The body is the attention, the depthwise filters or the MLP.
Backward derives alpha's gradient from the gradient of the body's last weight, and in a wide model computes the norm
again. So neither the body's output nor the norm's need be kept.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops import description
from normvit.ops.batch_norm import can_fuse_batch_norm
from normvit.ops.branches import Body
from normvit.ops.branches.vibid_bodies import AttentionBody, LocalBody, MlpBody, SmallMlpBody
from normvit.ops.dispatch import are_kernel_parameters
from normvit.ops.fused_layers import Tensors, run_fused
from normvit.ops.launch import kernels, layer_norm, mlp
from normvit.ops.matching import CannotFuse, require
from normvit.ops.matmul import Matmul, autocast_dtype

# In a model as narrow as the nano, memory is no limit, and the norms are a large share of the time.
_WIDEST_KEPT_NORM = 128


def add_branch(x: Tensor, branch: description.Branch) -> Tensor:
    """Return x plus the branch's output, or raise `CannotFuse` before anything has run.

    Args:
        x: (N, H, W, C), for which `dispatch.may_fuse_layers` holds.
        branch: A branch with a LayerNorm, an alpha and a beta.
    """
    body, dtype, layers = _body(x, branch.body)
    norm, alpha, beta = branch.norm, branch.alpha, branch.beta
    parameters = [norm.weight, norm.bias, alpha, beta, *(p for layer in layers for p in (layer.weight, layer.bias))]
    require(x.dtype == torch.float32 and dtype != torch.float16 and are_kernel_parameters(*parameters))
    require(norm.normalized_shape == alpha.shape == beta.shape == x.shape[-1:])
    fused = _Branch(body, dtype, norm.eps, x.shape[-1] <= _WIDEST_KEPT_NORM)
    return run_fused(fused, branch.draw_keep_factors(x), x.contiguous(), *parameters)


def _body(x: Tensor, layers: Any) -> tuple[Body, torch.dtype, Sequence[Any]]:
    """Return the fused form of an MLP, attention or filter pair, its input dtype, and the layers that it reads."""
    dtype = autocast_dtype(x)
    match layers:
        case description.GeluMlp(first, second):
            if Matmul.fastest(dtype).on_kernels and mlp.fits(first.weight, second.weight):
                return SmallMlpBody(Matmul.fastest(dtype)), dtype, layers
            return MlpBody(Matmul.for_rows(x, dtype)), dtype, layers
        case description.Attention(qkv, projection, heads, "binorm"):
            return AttentionBody(Matmul.for_rows(x, dtype), heads), dtype, [qkv, projection]
        case description.LocalConvs(first, bn, second):
            require(first.kernel_size == second.kernel_size == (3, 3) and can_fuse_batch_norm(x, bn))
            return LocalBody(bn), torch.float32, layers
    raise CannotFuse


class _Branch(NamedTuple):
    """The fused forward and backward passes of one ViBid residual branch.

    Its inputs are stochastic depth's factors, x, the norm's two parameters, alpha, beta, then those of `body`.
    The body's last bias is added here, together with beta.
    """

    body: Body
    dtype: torch.dtype
    eps: float
    keeps_norm: bool

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensors]:
        keep, x, norm_weight, norm_bias, alpha, beta, *parameters, last_bias = inputs
        normed = layer_norm.forward(x, norm_weight, norm_bias, self.eps, self.dtype)
        branch, saved = self.body.forward(normed, parameters, None)
        y = x.new_empty(x.shape)
        kernels("cpu").residual_forward(x, branch, alpha, torch.addcmul(beta, alpha, last_bias), keep, y)
        return y, [normed if self.keeps_norm else None, *saved]

    def backward(self, grad: Tensor, inputs: Tensors, saved: Tensors, needed: Sequence[bool]) -> list[Any]:
        keep, x, norm_weight, norm_bias, alpha, _, *parameters, last_weight, last_bias = inputs
        _, _, _, _, alpha_needed, _, *parameters_needed, last_needed, _ = needed
        kept_grad = None if keep is None and self.dtype == grad.dtype else grad.new_empty(grad.shape, dtype=self.dtype)
        sums = alpha.new_empty((1, len(alpha)))
        kernels("cpu").sum_rows(grad, keep, kept_grad, sums)
        grad_beta = sums[0]

        # The body is differentiated as if alpha were folded into its last weight.
        row_alpha = alpha.view(-1, *[1] * (last_weight.dim() - 1))
        grad_normed, *grads, grad_folded = self.body.backward(
            grad if kept_grad is None else kept_grad,
            saved[0] if self.keeps_norm else layer_norm.forward(x, norm_weight, norm_bias, self.eps, self.dtype),
            [*parameters, last_weight * row_alpha],
            saved[1:],
            [*parameters_needed, last_needed or alpha_needed],
        )
        grad_alpha = grad_last = None
        if grad_folded is not None:
            grad_folded = grad_folded.float()
            grad_alpha = (grad_folded * last_weight).flatten(1).sum(1).addcmul_(grad_beta, last_bias)
            grad_last = grad_folded.mul_(row_alpha)
        grad_x_and_norm = layer_norm.backward(grad_normed, x, norm_weight, self.eps, grad)
        everything = [None, *grad_x_and_norm, grad_alpha, grad_beta, *grads, grad_last, grad_beta * alpha]
        return [gradient if wanted else None for gradient, wanted in zip(everything, needed, strict=True)]

    def reference(self, inputs: Tensors, saved: Tensors) -> Tensor:
        keep, x, norm_weight, norm_bias, alpha, beta, *parameters, last_bias = inputs
        normed = F.layer_norm(x, x.shape[-1:], norm_weight, norm_bias, self.eps)
        branch = alpha * (self.body.reference(normed, parameters, saved[1:]) + last_bias) + beta
        return x + (branch if keep is None else keep.view(-1, 1, 1, 1) * branch)

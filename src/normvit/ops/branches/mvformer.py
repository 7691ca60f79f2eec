"""Trains a residual branch of MVFormer as one op: residual_scale * x + drop_path(mixer or MLP of norm(x))."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from normvit.ops import description
from normvit.ops.batch_norm import kernels_can_track
from normvit.ops.branches import Body
from normvit.ops.branches.mvformer_bodies import MixerBody, MlpBody, SmallMlpBody
from normvit.ops.branches.mvformer_norms import BiasFreeLayerNorm, MultiView, Norm
from normvit.ops.depthwise import layout_of
from normvit.ops.dispatch import are_kernel_parameters
from normvit.ops.fused_layers import Tensors, run_fused
from normvit.ops.launch import kernels, mlp
from normvit.ops.matching import require
from normvit.ops.matmul import Matmul, autocast_dtype


def add_branch(x: Tensor, branch: description.Branch, recompute: bool) -> Tensor:
    """Return x + branch(x), run as one fused autograd op. Raise `CannotFuse`, before any work, if it cannot be.

    Args:
        x: (N, H, W, C), for which `dispatch.may_fuse_layers` holds.
        branch: A branch whose body is a `StarReluMlp` or a `Mixer`.
        recompute: Whether backward runs the norm and the filters again, instead of keeping their outputs.
    """
    layers, residual_scale, dtype = branch.body, branch.residual_scale, autocast_dtype(x)
    norm, norm_parameters = _norm(x, branch.norm)
    require(layers.first.bias is None and layers.second.bias is None)
    require(torch.is_autocast_enabled("cpu") if dtype == torch.bfloat16 else x.dtype == dtype == torch.float32)
    require(residual_scale is None or (residual_scale.shape == x.shape[-1:] and are_kernel_parameters(residual_scale)))
    parameters = [layers.first.weight, layers.second.weight, layers.scale, layers.bias]
    matmul = Matmul.for_rows(x, dtype)
    body: Body
    if isinstance(layers, description.Mixer):
        body = MixerBody(matmul, layout_of(layers.filters), recompute)
        parameters += [conv.weight for group in layers.filters for conv in group]
    else:
        body = (SmallMlpBody if matmul.on_kernels and mlp.fits(*parameters[:2]) else MlpBody)(matmul)
    require(are_kernel_parameters(*norm_parameters, *parameters))
    fused = _Branch(norm, body, len(norm_parameters), recompute)
    return run_fused(fused, branch.draw_keep_factors(x), x.contiguous(), residual_scale, *norm_parameters, *parameters)


def _norm(x: Tensor, norm: Any) -> tuple[Norm, list[Tensor]]:
    """Return the fused form of a LayerNorm or an MVN, and its parameters."""
    if isinstance(norm, nn.LayerNorm):
        require(norm.bias is None and x.dim() == 4 and norm.normalized_shape == x.shape[-1:])
        return BiasFreeLayerNorm(norm.eps), [norm.weight]
    bn: Any = getattr(norm, "bn", None)
    # Frozen and synchronised statistics take their own path through `MultiViewNorm`.
    require(type(bn) is nn.BatchNorm2d and not bn.affine and not hasattr(bn, "process_group"))
    require(kernels_can_track(x, bn) and are_kernel_parameters(bn.running_mean, bn.running_var))
    parameters = [norm.alpha_bn, norm.alpha_ln, norm.alpha_in, norm.weight, norm.bias]
    return MultiView(bn, norm.epsilons(), norm.layer_groups), parameters


@dataclass
class _Branch:
    """The fused forward and backward passes of one call of an MVFormer residual branch.

    Its inputs are stochastic depth's factors, x, residual_scale, the norm's parameters, then the mixer's or MLP's.
    It saves the norm's output, then the norm's other tensors, then the body's.
    """

    norm: Norm
    body: Body
    norm_parameters: int
    recompute: bool
    # Where the body's saved tensors start. Forward sets it.
    body_saved: int = 0

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensors]:
        (keep, x, residual_scale, *parameters), count = inputs, self.norm_parameters
        normed, stats = self.norm.forward(x, parameters[:count])
        out = (x if residual_scale is None else residual_scale).dtype
        y, saved = self.body.forward(normed, parameters[count:], out)
        if keep is not None:
            y.mul_(keep.view(-1, 1, 1, 1))
        y = y.add_(x) if residual_scale is None else y.addcmul_(x, residual_scale)
        self.body_saved = 1 + len(stats)
        # y may be a view of a matrix product, and autograd forbids in-place changes to a view that is returned.
        return y.detach(), [None if self.recompute else normed, *stats, *saved]

    def backward(self, grad: Tensor, inputs: Tensors, saved: Tensors, needed: Sequence[bool]) -> list[Any]:
        (keep, x, residual_scale), first = inputs[:3], 3 + self.norm_parameters
        stats, body_saved = saved[1 : self.body_saved], saved[self.body_saved :]
        normed = self.norm.recompute(x, stats) if self.recompute else saved[0]
        kept_grad = grad if keep is None else grad * keep.view(-1, 1, 1, 1)
        grad_normed, *grad_body = self.body.backward(kept_grad, normed, inputs[first:], body_saved, needed[first:])
        grad_x, *grad_norm = self.norm.backward(grad_normed, x, stats, grad.to(x.dtype), residual_scale)
        grad_scale = None
        if residual_scale is not None:
            grad_scale = residual_scale.new_empty(residual_scale.shape)
            kernels("cpu").sum_products(grad, x.to(grad.dtype), grad_scale[None])
        return [None, grad_x, grad_scale, *grad_norm, *grad_body]

    def reference(self, inputs: Tensors, saved: Tensors) -> Tensor:
        (keep, x, residual_scale, *parameters), count = inputs, self.norm_parameters
        normed = self.norm.reference(x.float(), parameters[:count], saved[1 : self.body_saved])
        y = self.body.reference(normed, parameters[count:], saved[self.body_saved :])
        y = y if keep is None else keep.view(-1, 1, 1, 1) * y
        return (x + y).to(x.dtype) if residual_scale is None else residual_scale * x + y

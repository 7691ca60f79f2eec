"""Trains a residual branch of MVFormer as one op: residual_scale * x + drop_path(mixer or MLP of MVN(x))."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from normvit.ops import description, reference
from normvit.ops.batch_norm import kernels_can_track
from normvit.ops.branches import Body
from normvit.ops.branches.mvformer_bodies import MixerBody, MlpBody
from normvit.ops.depthwise import layout_of
from normvit.ops.dispatch import are_kernel_parameters
from normvit.ops.fused_layers import Tensors, run_fused
from normvit.ops.launch import kernels, mvn
from normvit.ops.matching import require
from normvit.ops.matmul import Matmul, autocast_dtype
from normvit.ops.mvn import is_recomputing


def add_branch(x: Tensor, branch: description.Branch, recompute: bool) -> Tensor:
    """Return x + branch(x), run as one fused autograd op. Raise `CannotFuse`, before any work, if it cannot be.

    Args:
        x: (N, H, W, C), for which `dispatch.may_fuse_layers` holds.
        branch: A branch whose body is a `StarReluMlp` or a `Mixer`.
        recompute: Whether backward runs MVN and the filters again, instead of keeping their outputs.
    """
    norm, layers, residual_scale, dtype = branch.norm, branch.body, branch.residual_scale, autocast_dtype(x)
    bn: Any = getattr(norm, "bn", None)
    # Frozen and synchronised statistics take their own path through `MultiViewNorm`.
    require(type(bn) is nn.BatchNorm2d and not bn.affine and not hasattr(bn, "process_group"))
    require(kernels_can_track(x, bn) and layers.first.bias is None and layers.second.bias is None)
    require(torch.is_autocast_enabled("cpu") if dtype == torch.bfloat16 else x.dtype == dtype == torch.float32)
    require(residual_scale is None or (residual_scale.shape == x.shape[-1:] and are_kernel_parameters(residual_scale)))
    parameters = [norm.alpha_bn, norm.alpha_ln, norm.alpha_in, norm.weight, norm.bias]
    parameters += [layers.first.weight, layers.second.weight, layers.scale, layers.bias]
    matmul = Matmul.for_rows(x, dtype)
    body: Body = MlpBody(matmul)
    if isinstance(layers, description.Mixer):
        body = MixerBody(matmul, layout_of(layers.filters), recompute)
        parameters += [conv.weight for group in layers.filters for conv in group]
    require(are_kernel_parameters(*parameters, bn.running_mean, bn.running_var))
    fused = _Branch(body, bn, norm.epsilons(), norm.layer_groups, recompute)
    return run_fused(fused, branch.draw_keep_factors(x), x.contiguous(), residual_scale, *parameters)


class _Branch(NamedTuple):
    """The fused forward and backward passes of one MVFormer residual branch.

    Its inputs are stochastic depth's factors, x, residual_scale, MVN's five parameters, then the mixer's or MLP's.
    """

    body: Body
    bn: Any
    eps: list[float]
    groups: int
    recompute: bool

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensors]:
        (keep, x, residual_scale, *parameters), bn = inputs, self.bn
        rows = torch.stack(parameters[:5])
        running = None if bn.training else torch.stack([bn.running_mean, bn.running_var])
        normed, *stats = mvn.forward(x, rows, running, self.eps, self.groups, "", "cpu")
        if bn.training and not is_recomputing():
            bn.num_batches_tracked.add_(1)
            kernels("cpu").mvn_track(stats[1], bn.momentum, bn.running_mean, bn.running_var)
        y, saved = self.body.forward(normed, parameters[5:], (x if residual_scale is None else residual_scale).dtype)
        if keep is not None:
            y.mul_(keep.view(-1, 1, 1, 1))
        y = y.add_(x) if residual_scale is None else y.addcmul_(x, residual_scale)
        # y may be a view of a matrix product, and autograd forbids in-place changes to a view that is returned.
        return y.detach(), [rows, running, *stats, None if self.recompute else normed, *saved]

    def backward(self, grad: Tensor, inputs: Tensors, saved: Tensors, needed: Sequence[bool]) -> list[Any]:
        (keep, x, residual_scale), body_parameters = inputs[:3], inputs[8:]
        norm_inputs: tuple[Any, ...] = (x, *saved[:5], self.eps, self.groups, "", "cpu")
        normed = mvn.recompute(*norm_inputs) if self.recompute else saved[5]
        kept_grad = grad if keep is None else grad * keep.view(-1, 1, 1, 1)
        grad_normed, *grad_body = self.body.backward(kept_grad, normed, body_parameters, saved[6:], needed[8:])
        skip: tuple[Any, ...] = (grad.to(x.dtype), residual_scale)
        grad_x, grad_rows = mvn.backward(grad_normed, *norm_inputs, *skip)
        grad_scale = None
        if residual_scale is not None:
            grad_scale = residual_scale.new_empty(residual_scale.shape)
            kernels("cpu").sum_products(grad, x.to(grad.dtype), grad_scale[None])
        return [None, grad_x, grad_scale, *grad_rows.unbind(), *grad_body]

    def reference(self, inputs: Tensors, saved: Tensors) -> Tensor:
        keep, x, residual_scale, *parameters = inputs
        normed, _ = reference.mvn(x.float(), torch.stack(parameters[:5]), saved[1], self.eps, self.groups, "")
        y = self.body.reference(normed, parameters[5:], saved[6:])
        y = y if keep is None else keep.view(-1, 1, 1, 1) * y
        return (x + y).to(x.dtype) if residual_scale is None else residual_scale * x + y

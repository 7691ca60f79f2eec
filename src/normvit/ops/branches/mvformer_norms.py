"""The hand-written forward and backward passes of the norm that starts a fused residual branch of MVFormer."""

from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops import reference
from normvit.ops.fused_layers import Tensors
from normvit.ops.launch import kernels, layer_norm, mvn
from normvit.ops.mvn import is_recomputing


class Norm(Protocol):
    """The fused form of a branch's norm, over (N, H, W, C). Its output has x's dtype."""

    def forward(self, x: Tensor, parameters: Tensors) -> tuple[Tensor, Tensors]:
        """Return the output, and the tensors that the other methods need."""

    def recompute(self, x: Tensor, saved: Tensors) -> Tensor:
        """Return the output again."""

    def backward(self, grad: Tensor, x: Tensor, saved: Tensors, skip: Tensor, skip_scale: Tensor | None) -> list[Any]:
        """Return the gradient of x plus skip * skip_scale, and the parameters' gradients."""

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        """Return the output through PyTorch's operators, for x in float32."""


class MultiView(NamedTuple):
    """MVN. Its parameters are the three alphas, the weight and the bias."""

    bn: Any
    eps: list[float]
    groups: int

    def forward(self, x: Tensor, parameters: Tensors) -> tuple[Tensor, Tensors]:
        rows, bn = torch.stack(list(parameters)), self.bn
        running = None if bn.training else torch.stack([bn.running_mean, bn.running_var])
        normed, *stats = mvn.forward(x, rows, running, self.eps, self.groups, "", "cpu")
        if bn.training and not is_recomputing():
            bn.num_batches_tracked.add_(1)
            kernels("cpu").mvn_track(stats[1], bn.momentum, bn.running_mean, bn.running_var)
        return normed, [rows, running, *stats]

    def recompute(self, x: Tensor, saved: Tensors) -> Tensor:
        return mvn.recompute(x, *saved, self.eps, self.groups, "", "cpu")

    def backward(self, grad: Tensor, x: Tensor, saved: Tensors, skip: Tensor, skip_scale: Tensor | None) -> list[Any]:
        arguments: tuple[Any, ...] = (*saved, self.eps, self.groups, "", "cpu", skip, skip_scale)
        grad_x, grad_rows = mvn.backward(grad, x, *arguments)
        return [grad_x, *grad_rows.unbind()]

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        return reference.mvn(x, torch.stack(list(parameters)), saved[1], self.eps, self.groups, "")[0]


class BiasFreeLayerNorm(NamedTuple):
    """A LayerNorm whose one parameter is its weight."""

    eps: float

    def forward(self, x: Tensor, parameters: Tensors) -> tuple[Tensor, Tensors]:
        return self.recompute(x, parameters), parameters

    def recompute(self, x: Tensor, saved: Tensors) -> Tensor:
        return layer_norm.forward(x, saved[0], None, self.eps, x.dtype)

    def backward(self, grad: Tensor, x: Tensor, saved: Tensors, skip: Tensor, skip_scale: Tensor | None) -> list[Any]:
        skip = skip if skip_scale is None else (skip * skip_scale).to(x.dtype)
        return layer_norm.backward(grad, x, saved[0], self.eps, skip)[:2]

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], parameters[0], None, self.eps)

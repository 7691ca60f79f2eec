"""The hand-written forward and backward passes of ViBid's MLP, attention and filters, for a fused residual branch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops import batch_norm, reference
from normvit.ops.fused_layers import Tensors
from normvit.ops.launch import depthwise, kernels, mlp
from normvit.ops.matmul import Matmul


class MlpBody(NamedTuple):
    """ViBid's MLP: linear, GELU, linear. Its parameters are the first weight and bias, and the second weight."""

    matmul: Matmul

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        first, bias, second = parameters
        hidden = self.matmul.linear(x, first)
        activated = hidden.new_empty(hidden.shape)
        kernels("cpu").affine_forward(hidden, None, None, bias, True, activated)
        return self.matmul.linear(activated, second, None, out), [hidden]

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        (first, bias, second), (hidden,) = parameters, saved
        grad_hidden, sums = self.matmul.input_gradient(grad, second), bias.new_empty((2, len(bias)))
        activated = hidden.new_empty(hidden.shape)
        kernels("cpu").affine_backward(grad_hidden, hidden, None, None, bias, True, grad_hidden, activated, sums)
        grad_second = self.matmul.weight_gradient(grad, activated) if needed[2] else None
        grad_first = self.matmul.weight_gradient(grad_hidden, x) if needed[0] else None
        return [self.matmul.input_gradient(grad_hidden, first), grad_first, sums[0], grad_second]

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        first, bias, second = parameters
        return F.linear(F.gelu(F.linear(x, first, bias)), second)


class SmallMlpBody(MlpBody):
    """ViBid's MLP as one kernel each way, for weights that `mlp.fits`."""

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        first, bias, second = parameters
        y, hidden = mlp.forward(x, first, bias, None, second, self.matmul.dtype, out)
        return y, [hidden]

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        grad_x, grad_first, grad_second, sums = mlp.backward(grad, x, saved[0], parameters[0], None, parameters[2])
        return [grad_x, grad_first, sums[0], grad_second]


class AttentionBody(NamedTuple):
    """BiNorm between two linear layers. Its parameters are the weight and bias of qkv, and the projection's weight."""

    matmul: Matmul
    heads: int

    def _split(self, qkv: Tensor) -> Sequence[Tensor]:
        """Return q, k and v as views, each (N, tokens, heads, d)."""
        return qkv.flatten(1, 2).unflatten(2, (3, self.heads, -1)).unbind(2)

    def _attend(self, qkv: Tensor) -> Tensor:
        q, k, v = self._split(qkv)
        attended = q.new_empty(q.shape)
        kernels("cpu").binorm_forward(q, k, v, attended)
        return attended.view(*qkv.shape[:3], -1)

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        weight, bias, projection = parameters
        qkv = self.matmul.linear(x, weight, bias)
        attended = self._attend(qkv)
        return self.matmul.linear(attended, projection, None, out), [qkv, attended]

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        (weight, bias, projection), (qkv, attended) = parameters, saved
        q, k, v = self._split(qkv)
        grad_qkv, sums = qkv.new_empty(qkv.shape), bias.new_empty((1, len(bias)))
        kernels("cpu").binorm_backward(
            self.matmul.input_gradient(grad, projection).view(q.shape), q, k, v, *self._split(grad_qkv)
        )
        kernels("cpu").sum_rows(grad_qkv, None, None, sums)
        grad_projection = self.matmul.weight_gradient(grad, attended) if needed[2] else None
        grad_weight = self.matmul.weight_gradient(grad_qkv, x) if needed[0] else None
        return [self.matmul.input_gradient(grad_qkv, weight), grad_weight, sums[0], grad_projection]

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        weight, bias, projection = parameters
        attended = reference.binorm_tokens_first(*self._split(F.linear(x, weight, bias)))
        return F.linear(attended.reshape(*x.shape[:3], -1), projection)


class LocalBody:
    """A 3 x 3 depthwise filter, GELU, BatchNorm and another filter, in float32 even under autocast.

    Its parameters are the first filter's weight and bias, BatchNorm's, and the second filter's weight.
    """

    def __init__(self, bn: Any) -> None:
        self.bn, self.eps, self.training, self.layout = bn, bn.eps, bn.training, [bn.num_features, 3, 3, 0]

    def _filter(self, x: Tensor, weight: Tensor, affine: Tensor) -> Tensor:
        return depthwise.forward(x, weight.flatten(), affine, self.layout, "none", "cpu")[0]

    def _filter_backward(self, grad: Tensor, x: Tensor, weight: Tensor, affine: Tensor) -> list[Tensor]:
        grad_x, taps, sums = depthwise.backward(grad, x, weight.flatten(), affine, self.layout, "none", "cpu")
        return [grad_x, taps.view(weight.shape), sums]

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        first, bias, bn_weight, bn_bias, second = parameters
        identity = _identity_affine(bias)
        hidden = self._filter(x, first, identity)
        activated = _gelu(hidden, bias)
        stats = batch_norm.statistics(activated, self.bn)
        affine = _batch_norm_affine(stats, bn_weight, bn_bias)
        return self._filter(activated, second, affine), [hidden, stats, identity, affine]

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        (first, bias, bn_weight, _, second), (hidden, stats, identity, affine) = parameters, saved
        activated = _gelu(hidden, bias)
        grad, grad_second, sums = self._filter_backward(grad, activated, second, affine)
        sums = torch.stack([sums[1], sums[0] - stats[0] * sums[1]])
        grad, *grad_bn = batch_norm.finish_gradient(grad, None, activated, stats, bn_weight, sums, self.training)
        sums = sums.new_empty(sums.shape)
        kernels("cpu").affine_backward(grad, hidden, None, None, bias, True, grad, None, sums)
        grad_x, grad_first, _ = self._filter_backward(grad, x, first, identity)
        return [grad_x, grad_first, sums[0], *grad_bn, grad_second]

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        first, bias, bn_weight, bn_bias, second = parameters
        hidden = F.gelu(reference.depthwise(x, first.flatten(), _identity_affine(bias), self.layout, "none") + bias)
        normed = batch_norm.reference(hidden, bn_weight, bn_bias, saved[1], self.eps, self.training)
        return reference.depthwise(normed, second.flatten(), _identity_affine(bias), self.layout, "none")


def _gelu(x: Tensor, bias: Tensor) -> Tensor:
    """Return gelu(x + bias)."""
    y = x.new_empty(x.shape)
    kernels("cpu").affine_forward(x, None, None, bias, True, y)
    return y


def _identity_affine(like: Tensor) -> Tensor:
    """Return the depthwise kernel's `affine` that changes nothing: a scale of 1, and a shift and bias of 0."""
    return F.pad(like.new_ones(1, len(like)), (0, 0, 0, 2))


def _batch_norm_affine(stats: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return the depthwise kernel's `affine` that applies a BatchNorm before the filter."""
    scale = stats[1] * weight
    return torch.stack([scale, bias - stats[0] * scale, torch.zeros_like(bias)])

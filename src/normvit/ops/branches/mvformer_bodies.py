"""The hand-written forward and backward passes of MVFormer's MLP and token mixer, for a fused residual branch.

The parameters of both start with the two linear layers' weights, then StarReLU's scale and bias.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from normvit.ops import reference
from normvit.ops.fused_layers import Tensors
from normvit.ops.launch import depthwise, kernels, mlp, star_relu
from normvit.ops.matmul import Matmul


class MlpBody(NamedTuple):
    """MVFormer's MLP: linear, StarReLU, linear."""

    matmul: Matmul

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        first, second, *scale_and_bias = parameters
        hidden, affine = self.matmul.linear(x, first), torch.cat(scale_and_bias)
        return self.matmul.linear(star_relu.forward(hidden, affine, "cpu")[0], second, None, out), [hidden, affine]

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        (first, second, *_), (hidden, affine), matmul = parameters, saved, self.matmul
        grad_hidden = matmul.input_gradient(grad, second)
        activated, grad_affine = hidden.new_empty(hidden.shape), affine.new_empty(2)
        kernels("cpu").star_relu_backward_with_output(grad_hidden, hidden, affine, grad_hidden, grad_affine, activated)
        grad_second = matmul.weight_gradient(grad, activated) if needed[1] else None
        grad_first = matmul.weight_gradient(grad_hidden, x) if needed[0] else None
        return [matmul.input_gradient(grad_hidden, first, x.dtype), grad_first, grad_second, *grad_affine.split(1)]

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        first, second, *scale_and_bias = parameters
        return F.linear(reference.star_relu(F.linear(x, first), torch.cat(scale_and_bias)), second)


class SmallMlpBody(MlpBody):
    """MVFormer's MLP as one kernel each way, for weights that `mlp.fits`."""

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        first, second, *scale_and_bias = parameters
        affine = torch.cat(scale_and_bias)
        y, hidden = mlp.forward(x, first, None, affine, second, self.matmul.dtype, out)
        return y, [hidden, affine]

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        (first, second, *_), (hidden, affine) = parameters, saved
        *grads, sums = mlp.backward(grad, x, hidden, first, affine, second)
        return [*grads, *sums.sum(1, keepdim=True).unbind()]


class MixerBody(NamedTuple):
    """MVFormer's token mixer: linear, StarReLU, depthwise filters, linear. The filters' weights come last."""

    matmul: Matmul
    layout: list[int]
    # Whether backward runs the filters again, instead of keeping their output.
    recompute: bool

    def _kernel_arguments(self, parameters: Tensors) -> tuple[Tensor, Tensor, list[int], str]:
        """Return the depthwise kernel's arguments: filter weights, scale and shifts, filter sizes and activation."""
        first, _, scale, bias, *filters = parameters
        affine = F.pad(torch.cat([scale, bias]), (0, 1))[:, None].expand(3, len(first)).contiguous()
        return torch.cat([weight.flatten() for weight in filters]), affine, self.layout, "squared_relu"

    def forward(self, x: Tensor, parameters: Tensors, out: torch.dtype | None) -> tuple[Tensor, list[Tensor]]:
        hidden = self.matmul.linear(x, parameters[0])
        taps, affine, *_ = self._kernel_arguments(parameters)
        (mixed,) = depthwise.forward(hidden, taps, affine, self.layout, "squared_relu", "cpu")
        saved = [hidden, taps, affine] if self.recompute else [hidden, taps, affine, mixed]
        return self.matmul.linear(mixed, parameters[1], None, out), saved

    def backward(
        self, grad: Tensor, x: Tensor, parameters: Tensors, saved: Tensors, needed: Sequence[bool]
    ) -> list[Any]:
        (first, second, _, _, *filters), matmul = parameters, self.matmul
        inputs: tuple[Any, ...] = (*saved[:3], self.layout, "squared_relu", "cpu")
        grad_second = None
        if needed[1]:
            grad_second = matmul.weight_gradient(grad, depthwise.forward(*inputs)[0] if self.recompute else saved[3])
        grad_hidden, grad_taps, grad_affine = depthwise.backward(matmul.input_gradient(grad, second), *inputs)
        grad_first = matmul.weight_gradient(grad_hidden, x) if needed[0] else None
        grad_filters = map(Tensor.view_as, grad_taps.split([weight.numel() for weight in filters]), filters)
        grad_x = matmul.input_gradient(grad_hidden, first, x.dtype)
        return [grad_x, grad_first, grad_second, *grad_affine.sum(1)[:2].split(1), *grad_filters]

    def reference(self, x: Tensor, parameters: Tensors, saved: Tensors) -> Tensor:
        mixed = reference.depthwise(F.linear(x, parameters[0]), *self._kernel_arguments(parameters))
        return F.linear(mixed, parameters[1])

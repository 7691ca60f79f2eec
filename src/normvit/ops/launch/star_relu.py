"""Calls StarReLU's kernels. `affine` holds (scale, bias)."""

from torch import Tensor

from normvit.ops.launch import kernels


def empty_outputs(x: Tensor, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape)]


def forward(x: Tensor, affine: Tensor, backend: str) -> list[Tensor]:
    outputs = empty_outputs(x)
    kernels(backend).star_relu_forward(x.contiguous(), affine.contiguous(), *outputs)
    return outputs


def recompute(x: Tensor, affine: Tensor, backend: str) -> Tensor:
    return forward(x, affine, backend)[0]


def empty_gradients(grad: Tensor, x: Tensor, affine: Tensor, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape), affine.new_empty(2)]


def backward(grad: Tensor, x: Tensor, affine: Tensor, backend: str) -> list[Tensor]:
    grads = empty_gradients(grad, x, affine)
    kernels(backend).star_relu_backward(grad.contiguous(), x.contiguous(), affine.contiguous(), *grads)
    return grads

"""Calls the depthwise filter kernels on (N, H, W, C). `reference.depthwise` describes the arguments."""

from torch import Tensor

from normvit.ops.launch import kernels


def empty_outputs(x: Tensor, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape)]


def forward(x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str, backend: str) -> list[Tensor]:
    outputs = empty_outputs(x)
    inputs = (tensor.contiguous() for tensor in (x, taps, affine))
    kernels(backend).depthwise_forward(*inputs, layout, activation, *outputs)
    return outputs


def recompute(x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str, backend: str) -> Tensor:
    return forward(x, taps, affine, layout, activation, backend)[0]


def empty_gradients(grad: Tensor, x: Tensor, taps: Tensor, affine: Tensor, *_: object) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (x, taps, affine)]


def backward(
    grad: Tensor, x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str, backend: str
) -> list[Tensor]:
    grads = empty_gradients(grad, x, taps, affine)
    inputs = (tensor.contiguous() for tensor in (grad, x, taps, affine))
    kernels(backend).depthwise_backward(*inputs, layout, activation, *grads)
    return grads

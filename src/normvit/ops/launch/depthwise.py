"""Calls the depthwise filter kernels on (N, H, W, C). `reference.depthwise` describes the arguments."""

from torch import Tensor

from normvit.ops.launch import empty_like_each, kernels


def forward(x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str, backend: str) -> list[Tensor]:
    outputs = empty_like_each(x)
    inputs = (tensor.contiguous() for tensor in (x, taps, affine))
    kernels(backend).depthwise_forward(*inputs, layout, activation, *outputs)
    return outputs


def backward(
    grad: Tensor, x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str, backend: str
) -> list[Tensor]:
    grads = empty_like_each(x, taps, affine)
    inputs = (tensor.contiguous() for tensor in (grad, x, taps, affine))
    kernels(backend).depthwise_backward(*inputs, layout, activation, *grads)
    return grads

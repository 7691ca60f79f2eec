"""Calls StarReLU's kernels. `affine` holds (scale, bias)."""

from torch import Tensor

from normvit.ops.launch import empty_like_each, kernels


def forward(x: Tensor, affine: Tensor, backend: str) -> list[Tensor]:
    outputs = empty_like_each(x)
    kernels(backend).star_relu_forward(x.contiguous(), affine.contiguous(), *outputs)
    return outputs


def backward(grad: Tensor, x: Tensor, affine: Tensor, backend: str) -> list[Tensor]:
    grads = empty_like_each(x, affine)
    kernels(backend).star_relu_backward(grad.contiguous(), x.contiguous(), affine.contiguous(), *grads)
    return grads

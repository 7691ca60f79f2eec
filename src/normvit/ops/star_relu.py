"""StarReLU: scale * relu(x)^2 + bias."""

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import kernels, select, storable
from normvit.ops.fused import fused_op


def star_relu(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    affine = torch.cat([scale, bias])
    if not torch.jit.is_scripting():
        backend = select(x)
        if backend != "reference":
            return _in_own_layout(x, affine.float(), backend)
    return reference.star_relu(x, affine)


def _in_own_layout(x: Tensor, affine: Tensor, backend: str) -> Tensor:
    if x.dim() == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last):
        return _in_own_layout(x.permute(0, 2, 3, 1), affine, backend).permute(0, 3, 1, 2)
    return _fused(storable(x).contiguous(), affine, backend)[0].to(x.dtype)


def _forward(x: Tensor, affine: Tensor, backend: str) -> list[Tensor]:
    y = x.new_empty(x.shape)
    kernels(backend).star_relu_forward(x, affine, y)
    return [y]


def _gradients(grad: Tensor, x: Tensor, affine: Tensor, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape), affine.new_empty(2)]


def _backward(grad: Tensor, x: Tensor, affine: Tensor, backend: str) -> list[Tensor]:
    grads = _gradients(grad, x, affine)
    kernels(backend).star_relu_backward(grad, x, affine, *grads)
    return grads


_fused = fused_op(
    "star_relu",
    tensors=2,
    forward=_forward,
    backward=_backward,
    fake_forward=lambda x, *_: [x.new_empty(x.shape)],
    fake_backward=_gradients,
    reference=reference.star_relu,
    replay=lambda *inputs: _forward(*inputs)[0],
)

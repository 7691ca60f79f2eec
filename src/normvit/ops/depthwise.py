"""Depthwise filters of several sizes, and the activation before them, in one channels-last pass."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from normvit.ops import reference
from normvit.ops.dispatch import is_plain, kernels, select, storable
from normvit.ops.fused import fused_op

# For each group of channels, one filter, or a filter and the 1 x k strip that follows it.
Groups = Sequence[Sequence[nn.Conv2d]]


def can_fuse(x: Tensor, groups: Groups) -> bool:
    return select(x) == "cpu" and all(is_plain(conv, nn.Conv2d) for group in groups for conv in group)


def describe(groups: Groups) -> tuple[Tensor, list[int]]:
    """The kernel's flat `taps` and its `layout`."""
    layout: list[int] = []
    for first, *strip in groups:
        layout += [first.out_channels, *first.kernel_size, strip[0].kernel_size[1] if strip else 0]
    return torch.cat([conv.weight.flatten() for group in groups for conv in group]).float(), layout


def depthwise(x: Tensor, groups: Groups, affine: Tensor, activation: str = "none") -> Tensor:
    """filters(scale * activation(x) + shift) + bias over (N, H, W, C), for inputs that `can_fuse` accepts."""
    taps, layout = describe(groups)
    return _fused(storable(x).contiguous(), taps, affine.float().contiguous(), layout, activation, "cpu")[0].to(x.dtype)


def _forward(x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str, backend: str) -> list[Tensor]:
    y = x.new_empty(x.shape)
    kernels(backend).depthwise_forward(x, taps, affine, layout, activation, False, y)
    return [y]


def _gradients(grad: Tensor, x: Tensor, taps: Tensor, affine: Tensor, *_: object) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (x, taps, affine)]


def _backward(
    grad: Tensor, x: Tensor, taps: Tensor, affine: Tensor, layout: list[int], activation: str, backend: str
) -> list[Tensor]:
    grads = _gradients(grad, x, taps, affine)
    kernels(backend).depthwise_backward(grad, x, taps, affine, layout, activation, *grads)
    return grads


_fused = fused_op(
    "depthwise",
    tensors=3,
    forward=_forward,
    backward=_backward,
    fake_forward=lambda x, *_: [x.new_empty(x.shape)],
    fake_backward=_gradients,
    reference=reference.depthwise,
    replay=lambda *inputs: _forward(*inputs)[0],
)

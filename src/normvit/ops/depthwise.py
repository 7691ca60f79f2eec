"""Depthwise filters of several sizes, and the activation before them, in one channels-last pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from normvit.ops import reference
from normvit.ops.dispatch import select, to_kernel_dtype
from normvit.ops.fused import fused_op
from normvit.ops.launch import depthwise as launch

# For each group of channels, one filter, or a filter and the 1 x k strip that follows it.
Groups = Sequence[Any]


def layout_of(groups: Groups) -> list[int]:
    """Return each filter group's channels, kernel rows and columns, and the k of any 1 x k filter after it, or 0."""
    layout: list[int] = []
    for first, *strip in groups:
        layout += [first.out_channels, *first.kernel_size, strip[0].kernel_size[1] if strip else 0]
    return layout


def depthwise(x: Tensor, groups: Groups, affine: Tensor, activation: str = "none") -> Tensor:
    """Return filters(scale * activation(x) + shift) + bias, for convolutions that are `is_depthwise_filter`.

    Args:
        x: (N, H, W, C).
        groups: The convolutions of each group of channels. Only their weights are read.
        affine: (3, C), the rows scale, shift and bias.
        activation: "none" or "squared_relu".
    """
    taps, layout = torch.cat([conv.weight.flatten() for group in groups for conv in group]).float(), layout_of(groups)
    if select(x, taps, affine) != "cpu":
        return reference.depthwise(x, taps, affine, layout, activation)
    inputs = (to_kernel_dtype(x).contiguous(), taps, affine.float().contiguous())
    return _fused(*inputs, layout, activation, "cpu")[0].to(x.dtype)


_fused = fused_op("depthwise", launch, reference.depthwise, tensors=3, gradients=3)

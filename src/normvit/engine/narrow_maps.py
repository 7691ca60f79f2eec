"""Keeps strided convolutions clear of a fault in oneDNN.

In bfloat16 on AVX-512 (seen with torch 2.14), a padded convolution's weight gradient holds uninitialised memory when
its input has fewer columns than its stride. RetinaNet's last level meets that on an image 64 px wide.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


def widen_narrow_maps(model: nn.Module) -> None:
    """The added columns are zeros, as the padding in their place is, so no output changes."""
    for conv in model.modules():
        if not isinstance(conv, nn.Conv2d) or conv.stride[1] == 1 or conv.padding_mode != "zeros":
            continue
        # With more padding than this, a wider input would give a wider output.
        if 0 < 2 * int(conv.padding[1]) <= conv.dilation[1] * (conv.kernel_size[1] - 1):
            conv.register_forward_pre_hook(_widen)


def _widen(conv: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    missing = conv.stride[1] - inputs[0].shape[-1]
    return (F.pad(inputs[0], (0, missing)), *inputs[1:]) if missing > 0 else None

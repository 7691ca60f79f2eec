"""Works around a oneDNN bug in strided convolutions on very narrow inputs.

In bfloat16 on AVX-512 (seen with torch 2.14), a padded convolution's weight gradient holds uninitialised memory when
its input has fewer columns than its stride. RetinaNet's last level meets that on an image 64 px wide.
"""

from typing import Any

import torch
from torch import Tensor, nn

from normvit.ops.matching import workaround


def keep_narrow_maps_in_float32(model: nn.Module) -> None:
    """Make each padded, strided convolution run in float32 on inputs that are narrower than its stride."""
    for conv in model.modules():
        if isinstance(conv, nn.Conv2d) and conv.stride[1] > 1 and conv.padding[1]:
            conv.register_forward_hook(_redo_if_narrow)


@workaround
def _redo_if_narrow(conv: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """Recompute a convolution in float32 if its input is narrow. The faulty backward pass then never runs."""
    if inputs[0].shape[-1] >= conv.stride[1]:
        return output
    with torch.autocast("cpu", enabled=False):
        return conv.forward(inputs[0].float()).to(output.dtype)

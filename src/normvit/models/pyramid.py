"""Feature maps at strides 4, 8, 16 and 32, from any timm model."""

from typing import Any

import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from normvit_runtime.errors import NormvitError

STRIDES = (4, 8, 16, 32)


class FeatureMaps(nn.Module):
    """A backbone that returns normalized feature maps at the last `count` of the strides 4, 8, 16 and 32.

    `body` is the classifier without its head. A model with a single stride gets ViTDet's simple pyramid: its last map,
    enlarged or pooled.
    """

    def __init__(self, body: Any, count: int) -> None:
        super().__init__()
        if not hasattr(body, "forward_intermediates"):
            raise NormvitError(f"timm gives no feature maps of {type(body).__name__}. Choose another --model.")
        info = list(body.feature_info)
        # Patches of 14 px would drift off the heads' grid, so such a model sees the image at 14/16 of its size.
        self.zoom = 14 / 16 if info[-1]["reduction"] == 14 else 1.0
        by_stride = {entry["reduction"]: index for index, entry in enumerate(info)}
        strides, self.resizers = STRIDES[-count:], nn.ModuleList()
        if all(stride in by_stride for stride in strides):
            indices = [by_stride[stride] for stride in strides]
            self.channels = [info[index]["num_chs"] for index in indices]
        else:
            indices, self.channels = [len(info) - 1], []
            for stride in strides:
                resizer, channels = _resizer(info[-1]["num_chs"], round(info[-1]["reduction"] / self.zoom), stride)
                self.resizers.append(resizer)
                self.channels.append(channels)
        self.indices = list(body.prune_intermediate_layers(indices, prune_norm=True))
        self.body = body
        self.norms = nn.ModuleList(LayerNorm2d(channels) for channels in self.channels)

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.zoom != 1:
            images = F.interpolate(images, scale_factor=self.zoom, mode="bilinear")
        maps = self.body.forward_intermediates(images, self.indices, stop_early=True, intermediates_only=True)
        if self.resizers:
            maps = [resizer(maps[0]) for resizer in self.resizers]
        return [norm(x) for norm, x in zip(self.norms, maps, strict=True)]


def _resizer(channels: int, have: int, want: int) -> tuple[nn.Module, int]:
    """Return the layers that take a map from stride `have` to stride `want`, and their output channels."""
    layers: list[nn.Module] = []
    while have >= 1.5 * want:
        layers += [LayerNorm2d(channels), nn.GELU()] if layers else []
        layers.append(nn.ConvTranspose2d(channels, channels // 2, 2, stride=2))
        channels, have = channels // 2, have // 2
    if want >= 1.5 * have:
        layers.append(nn.MaxPool2d(round(want / have), ceil_mode=True))
    return nn.Sequential(*layers), channels

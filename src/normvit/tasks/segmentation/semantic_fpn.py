"""Semantic FPN (Kirillov et al., Panoptic Feature Pyramid Networks)."""

from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from normvit.data.batches.windows import padded_to_stride
from normvit.models.pyramid import FeatureMaps


class SemanticFPN(nn.Module):
    """A segmenter that sums a feature pyramid's levels, and gives logits at a quarter of the image's size."""

    def __init__(self, body: nn.Module, classes: int, width: int) -> None:
        super().__init__()
        self.levels = FeatureMaps(body, 4)
        self.fpn = FeaturePyramidNetwork(self.levels.channels, width)
        self.branches = nn.ModuleList(
            nn.ModuleList(_convolution(width // 2 if step else width, width // 2) for step in range(max(level, 1)))
            for level in range(4)
        )
        self.classifier = nn.Conv2d(width // 2, classes, 1)
        nn.init.normal_(self.classifier.weight, std=0.01)

    def forward(self, images: Tensor) -> Tensor:
        maps = list(self.fpn(OrderedDict((str(i), x) for i, x in enumerate(self.levels(images)))).values())
        branches: Any = self.branches
        total = branches[0][0](maps[0])
        for level in range(1, 4):
            x = maps[level]
            for convolution, finer in zip(branches[level], maps[level - 1 :: -1], strict=True):
                x = F.interpolate(convolution(x), finer.shape[2:], mode="bilinear")
            total = total + x
        return self.classifier(total)


def _convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.GroupNorm(outputs // 4, outputs), nn.ReLU()
    )


def pixel_logits(model: nn.Module, images: Tensor) -> Tensor:
    """Run a segmenter on images of any size, and return its logits upsampled to that size."""
    height, width = images.shape[2:]
    whole = padded_to_stride(images)
    logits = model(whole.contiguous(memory_format=torch.channels_last)).float()
    return F.interpolate(logits, whole.shape[2:], mode="bilinear")[..., :height, :width]

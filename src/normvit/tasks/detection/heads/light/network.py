"""The light detector's layers: a thin neck of MVFormer blocks, and linear outputs for each cell of its maps."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.layers import MultiViewTokenMixer
from normvit.models.mvformer_blocks import Block, bias_free_norm
from normvit.models.pyramid import FeatureMaps
from normvit.tasks.detection.heads.light.masks import PrototypeMasks

STRIDES = (8, 16, 32)
_FIRST_SCORE = 0.01
# The last norms' first scale. At 1, output layers with so few inputs need hundreds of steps to reach their range.
_OUTPUT_GAIN = 4.0


class Cells(NamedTuple):
    """The outputs for a batch, in float32. The cells of all levels are in one axis: finest level first, row by row."""

    # (images, cells, classes)
    logits: Tensor
    # (images, cells, 4): the boxes, as `coding.encode` gives them.
    offsets: Tensor
    # (images, cells, channels): what a cell's mask is made from.
    features: Tensor
    # (cells, 3): each cell's centre in pixels, x then y, and its stride.
    grid: Tensor
    # Each level's rows and columns.
    shapes: list[tuple[int, int]]
    # (masked images, prototypes, height / 4, width / 4), or None for a model without masks.
    prototypes: Tensor | None


class LightDetector(nn.Module):
    """A backbone, a top-down and a bottom-up pass over three levels, and output layers that the levels share."""

    def __init__(self, body: nn.Module, width: int, classes: int, with_masks: bool) -> None:
        super().__init__()
        self.levels = FeatureMaps(body, len(STRIDES))
        self.laterals = nn.ModuleList(nn.Linear(channels, width) for channels in self.levels.channels)
        self.top_down = nn.ModuleList(_block(width) for _ in STRIDES)
        self.bottom_up = nn.ModuleList(_block(width) for _ in STRIDES[1:])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in STRIDES)
        self.classes, self.boxes = nn.Linear(width, classes), nn.Linear(width, 4)
        for norm in self.norms.children():
            nn.init.constant_(norm.get_parameter("weight"), _OUTPUT_GAIN)
        for layer in (self.classes, self.boxes):
            nn.init.normal_(layer.weight, std=0.01 / _OUTPUT_GAIN)
        nn.init.constant_(self.classes.bias, math.log(_FIRST_SCORE / (1 - _FIRST_SCORE)))
        nn.init.zeros_(self.boxes.bias)
        self.masks = PrototypeMasks(_block(width), width) if with_masks else None

    def forward(self, images: Tensor, masked_images: Tensor | None = None) -> Cells:
        """Run on a batch whose sides are multiples of 32. If given, only `masked_images` get prototypes."""
        inputs = self.levels(images.contiguous(memory_format=torch.channels_last))
        maps = [lateral(x.permute(0, 2, 3, 1)) for lateral, x in zip(self.laterals, inputs, strict=True)]
        for level in (2, 1, 0):
            maps[level] = self.top_down[level](_add(maps[level], maps[level + 1]) if level < 2 else maps[level])
        finest = maps[0] if masked_images is None else maps[0][masked_images]
        prototypes = self.masks.prototypes(finest) if self.masks else None
        for level in (1, 2):
            maps[level] = self.bottom_up[level - 1](_add(maps[level], maps[level - 1]))
        # bfloat16 has too few digits for a box's place.
        with torch.autocast(images.device.type, enabled=False):
            features = torch.cat([norm(x.float()).flatten(1, 2) for norm, x in zip(self.norms, maps, strict=True)], 1)
            grid = torch.cat([_grid(x, stride) for x, stride in zip(maps, STRIDES, strict=True)])
            shapes = [(x.shape[1], x.shape[2]) for x in maps]
            return Cells(self.classes(features), self.boxes(features), features, grid, shapes, prototypes)


def _block(width: int) -> Block:
    """Return an MVFormer block with 3 x 3 and 7 x 7 filters. Its LayerNorms need no batch statistics."""
    block = Block(width, MultiViewTokenMixer(width, stage=1), bias_free_norm, res_scale=False, drop_path=0.0)
    block.recompute = False
    # The backbone's start of 0.02 would leave such narrow branches near zero for most of a short run.
    for weight in block.parameters():
        if weight.dim() > 1:
            nn.init.normal_(weight, std=0.8 / math.sqrt(weight.shape[1:].numel()))
    return block


def _add(x: Tensor, other: Tensor) -> Tensor:
    """Return the sum of two (N, H, W, C) maps, at the size of the first."""
    return x + F.interpolate(other.permute(0, 3, 1, 2), x.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)


def _grid(x: Tensor, stride: int) -> Tensor:
    ones = torch.ones_like(x[0, :, :, 0], dtype=torch.float32)
    return stride * torch.stack([ones.cumsum(1) - 0.5, ones.cumsum(0) - 0.5, ones], 2).flatten(0, 1)

"""Builds the modules that replace the stems, stages, blocks and heads of an optimized model."""

from typing import Any

import torch
from torch import Tensor, nn

from normvit.inference.native import Call, Fused
from normvit.inference.packing import Packer
from normvit.inference.snapshot import ParameterSnapshot
from normvit.inference.steps import native_step
from normvit.inference.vit import FusedVitBlock
from normvit.models import mvformer_blocks, vibid_blocks, vit
from normvit.ops.description import Conv
from normvit.ops.matching import describe_for_inference

# The modules that `fuse` takes. The `describe` method of each gives a list of descriptions, one for each step.
MVFORMER_PARTS = (mvformer_blocks.Stem, mvformer_blocks.Stage, mvformer_blocks.Downsample, mvformer_blocks.Block)
VIBID_PARTS = (vibid_blocks.Stem, vibid_blocks.Block, vibid_blocks.ClassPool)

_MIN_INT8_HEAD_WEIGHTS = 1 << 19


def fuse(part: Any, packer: Packer) -> nn.Module:
    """Return a module that computes a stem's, block's or other model part's outputs in the C++ kernels."""
    if isinstance(part, vit.Block):
        return FusedVitBlock(part, packer)
    if isinstance(part, nn.Conv2d):
        return Fused([native_step(Conv(part), packer)], packer.workspace, channels_first=True)
    steps = [native_step(described, packer) for described in part.describe()]
    if isinstance(part, vibid_blocks.ClassPool):
        return _FusedClassPool(steps, packer.workspace, channels_first=False)
    channels_last = isinstance(part, mvformer_blocks.Downsample | mvformer_blocks.Block)
    fused = Fused(steps, packer.workspace, channels_first=not channels_last)
    return _FusedStem(fused, part.pos_embed) if isinstance(part, vibid_blocks.Stem) else fused


def quantize_head(head: Any, packer: Packer) -> None:
    """If this is an MVFormer head with a wide MLP, replace that MLP with int8 steps.

    For one image, reading its weights in float32 takes as long as a whole block in int8. It is not calibrated, since
    each image gives it only one token.
    """

    def layer(linear: nn.Linear, activation: str) -> Call:
        own = packer if linear.weight.numel() >= _MIN_INT8_HEAD_WEIGHTS else Packer()
        return Call("conv", [own.linear(own.read(linear))], 1, 1, 0, activation)

    mlp = describe_for_inference(head, mvformer_blocks.Head)
    if mlp and mlp.fc1.weight.numel() >= _MIN_INT8_HEAD_WEIGHTS:
        steps = [layer(mlp.fc1, "squared_relu"), native_step(mlp.norm, packer), layer(mlp.fc2, "none")]
        head.fc = _FusedMlp(steps, packer.workspace, channels_first=False)


class _FusedMlp(Fused):
    """Native steps that take features of any shape (..., C)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.reshape(-1, 1, 1, x.shape[-1])).flatten(1).unflatten(0, x.shape[:-1])


class _FusedClassPool(Fused):
    """Native steps that pool (N, H, W, C) to (N, C)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).flatten(1)


class _FusedStem(nn.Module):
    """ViBid's stem: native convolutions, plus position embeddings that are resampled only when the size changes."""

    def __init__(self, convs: Fused, positions: Tensor) -> None:
        super().__init__()
        self.convs = convs
        self.pos_embed = nn.Parameter(positions.contiguous(memory_format=torch.channels_last))
        self._resampled: tuple[ParameterSnapshot, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        x = self.convs(x)
        resampled = torch.compiler.disable(self._positions) if torch.compiler.is_compiling() else self._positions
        positions = resampled(list(x.shape[2:]))
        return x.add_(positions)

    def _positions(self, size: list[int]) -> Tensor:
        last = self._resampled
        if last is None or list(last[1].shape[2:]) != size or not last[0].is_unchanged(self):
            self._resampled = last = ParameterSnapshot(self), vibid_blocks.resample(self.pos_embed.detach(), size)
        return last[1]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_resampled": None}

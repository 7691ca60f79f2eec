"""MVFormer, packed."""

from typing import Any

import torch
from torch import Tensor, nn

from normvit.inference.packed import PackedConv, PackedMlp, Workspace, channels_last, kernels
from normvit.layers import MultiViewNorm
from normvit.ops.depthwise import describe


def pack(model: Any) -> None:
    workspace = Workspace()
    model.stem = _Stem(model.stem)
    for index, stage in enumerate(model.stages):
        model.stages[index] = _Stage(stage, workspace)


class _Stem(nn.Module):
    def __init__(self, stem: Any) -> None:
        super().__init__()
        self.conv, self.norm = PackedConv.of(stem.conv), stem.norm

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(channels_last(x))).permute(0, 3, 1, 2)


class _Stage(nn.Module):
    def __init__(self, stage: Any, workspace: Workspace) -> None:
        super().__init__()
        down = stage.downsample
        self.downsample = None if isinstance(down, nn.Identity) else nn.Sequential(down.norm, PackedConv.of(down.conv))
        self.blocks = nn.ModuleList(_Block(block, workspace) for block in stage.blocks)

    def forward(self, x: Tensor) -> Tensor:
        # The blocks work in place, on a tensor that is this stage's own.
        x = channels_last(x).clone() if self.downsample is None else self.downsample(channels_last(x))
        for block in self.blocks if len(x) else ():
            block(x)
        return x.permute(0, 3, 1, 2)


class _Norm(nn.Module):
    rows: Tensor
    batch: Tensor

    def __init__(self, norm: MultiViewNorm, workspace: Workspace) -> None:
        super().__init__()
        self.eps, self.groups, self.workspace = [norm.bn.eps, norm.layer_eps, norm.eps], norm.layer_groups, workspace
        self.register_buffer("rows", norm.stacked_parameters())
        mean, variance = norm.bn.running_mean, norm.bn.running_var
        self.register_buffer("batch", torch.stack([mean, variance, torch.ones_like(mean)]).double())

    def forward(self, x: Tensor) -> Tensor:
        n, h, w, c = x.shape
        take = self.workspace.take
        instance, y = take("instance", n, 2, c, dtype=torch.float64), take("normed", n, h, w, c)
        kernels().mvn_moments(x, instance, None)
        kernels().mvn_apply(
            x, self.rows, instance, self.batch.double(), self.eps, self.groups, take("rows", n, h * w, 3), y
        )
        return y


class _Block(nn.Module):
    taps: Tensor
    affine: Tensor
    keep: Tensor

    def __init__(self, block: Any, workspace: Workspace) -> None:
        super().__init__()
        mixer, mlp, self.workspace = block.token_mixer, block.mlp, workspace
        self.norm1, self.norm2 = (
            _Norm(norm, workspace) if isinstance(norm, MultiViewNorm) else norm for norm in (block.norm1, block.norm2)
        )
        keep1, keep2 = (
            torch.ones_like(block.norm1.weight) if residual.scale is None else residual.scale.clone()
            for residual in (block.res_scale1, block.res_scale2)
        )
        taps, self.layout = describe(mixer.groups())
        self.register_buffer("taps", taps)
        self.register_buffer("affine", mixer.affine().contiguous())
        self.register_buffer("keep", keep1)
        self.widen, self.narrow = PackedConv(mixer.pwconv1.weight, None), PackedConv(mixer.pwconv2.weight, None)
        # StarReLU's scale and bias fold into the layer that follows it.
        second = PackedConv(mlp.fc2.weight * mlp.act.scale, mlp.fc2.weight.sum(1) * mlp.act.bias)
        self.mlp = PackedMlp(PackedConv(mlp.fc1.weight, None, "squared_relu"), second, keep2, workspace)

    def forward(self, x: Tensor) -> None:
        wide = (*x.shape[:3], self.widen.outputs)
        hidden = self.widen.into(self.workspace.take("hidden", *wide), self.norm1(x))
        mixed = self.workspace.take("mixed", *wide)
        kernels().depthwise_forward(hidden, self.taps, self.affine, self.layout, "squared_relu", False, mixed)
        self.narrow.into(x, mixed, self.keep)
        self.mlp(self.norm2(x), x)

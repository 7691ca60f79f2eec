"""ViBid, packed."""

from typing import Any

import torch
from torch import Tensor, nn

from normvit.inference.packed import PackedConv, PackedMlp, Workspace, channels_last, kernels
from normvit.layers.binorm import attend
from normvit.models.vibid_blocks import resample
from normvit.ops.depthwise import describe


def pack(model: Any) -> None:
    workspace = Workspace()
    model.stem = _Stem(model.stem)
    for index, block in enumerate(model.stages):
        model.stages[index] = _Block(block, workspace)


def _scale_and_shift(bn: Any) -> tuple[Tensor, Tensor]:
    scale = bn.weight * torch.rsqrt(bn.running_var + bn.eps)
    return scale, bn.bias - bn.running_mean * scale


def _scaled(linear: Any, affine: Any) -> PackedConv:
    return PackedConv(linear.weight * affine.alpha[:, None], linear.bias * affine.alpha + affine.beta)


class _Stem(nn.Module):
    def __init__(self, stem: Any) -> None:
        super().__init__()
        layers = zip(stem.convs[0::3], stem.convs[1::3], ("gelu", "gelu", "gelu", "none"), strict=True)
        self.convs = nn.Sequential(*(PackedConv.of(conv, *_scale_and_shift(bn), act) for conv, bn, act in layers))
        self.pos_embed = nn.Parameter(stem.pos_embed.contiguous(memory_format=torch.channels_last))
        self._resampled: Tensor = self.pos_embed.data

    def forward(self, x: Tensor) -> Tensor:
        x = self.convs(channels_last(x)).permute(0, 3, 1, 2)
        positions = self._resampled
        if positions.shape[2:] != x.shape[2:]:
            self._resampled = positions = resample(self.pos_embed.data, list(x.shape[2:]))
        return x.add_(positions)


class _Local(nn.Module):
    """BatchNorm cannot fold into a padded filter, so it rides with GELU on the way into the second."""

    taps: Tensor
    affines: Tensor

    def __init__(self, branch: Any, workspace: Workspace) -> None:
        super().__init__()
        body, alpha, self.norm, self.workspace = branch.body, branch.affine.alpha, branch.norm, workspace
        first, self.layout = describe([[body.conv1]])
        self.register_buffer("taps", torch.stack([first, (body.conv2.weight.flatten(1) * alpha[:, None]).flatten()]))
        rows = [torch.ones_like(alpha), torch.zeros_like(alpha), body.conv1.bias]
        rows += [*_scale_and_shift(body.bn), body.conv2.bias * alpha + branch.affine.beta]
        self.register_buffer("affines", torch.stack(rows).unflatten(0, (2, 3)))

    def forward(self, x: Tensor) -> None:
        hidden = self.workspace.take("hidden", *x.shape)
        kernels().depthwise_forward(self.norm(x), self.taps[0], self.affines[0], self.layout, "none", False, hidden)
        kernels().depthwise_forward(hidden, self.taps[1], self.affines[1], self.layout, "gelu", True, x)


class _Block(nn.Module):
    def __init__(self, block: Any, workspace: Workspace) -> None:
        super().__init__()
        attention, (first, _, second), self.workspace = block.attn.body, block.mlp.body, workspace
        self.heads, self.kind = (attention.num_heads, attention.head_dim), attention.kind
        self.norm1, self.norm2 = block.attn.norm, block.mlp.norm
        self.qkv = PackedConv(attention.qkv.weight, attention.qkv.bias)
        self.proj = _scaled(attention.proj, block.attn.affine)
        self.local = None if block.local is None else _Local(block.local, workspace)
        widen, ones = PackedConv(first.weight, first.bias, "gelu"), torch.ones_like(second.bias)
        self.mlp = PackedMlp(widen, _scaled(second, block.mlp.affine), ones, workspace)

    def forward(self, x: Tensor) -> Tensor:
        if not len(x):
            return x
        # The branches add in place, and the input may be a feature that the caller keeps.
        x = channels_last(x).clone()
        n, h, w, _ = x.shape
        qkv = self.qkv.into(self.workspace.take("hidden", n, h, w, self.qkv.outputs), self.norm1(x))
        q, k, v = qkv.view(n, h * w, 3, *self.heads).unbind(2)
        attended = self.workspace.take("mixed", *q.shape)
        if self.kind == "binorm":
            kernels().binorm_forward(q, k, v, attended)
        else:
            attended.copy_(attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), self.kind).transpose(1, 2))
        self.proj.into(x, attended.view(n, h, w, -1), self.mlp.keep)
        if self.local is not None:
            self.local(x)
        self.mlp(self.norm2(x), x)
        return x.permute(0, 3, 1, 2)

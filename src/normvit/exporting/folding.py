"""Rewrites a model's layers into the fewest standard operators that give the same outputs."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.layers import MultiViewNorm, MultiViewNorm2d, MultiViewTokenMixer
from normvit.models.mvformer_blocks import Mlp
from normvit.ops import reference


def folded(model: nn.Module) -> nn.Module:
    """A copy for export."""
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    for parent in list(model.modules()):
        if isinstance(parent, Mlp):
            _fold_mlp(parent)
        elif isinstance(parent, MultiViewTokenMixer):
            _fold_mixer(parent)
        for name, child in parent.named_children():
            if isinstance(child, MultiViewNorm):
                setattr(parent, name, FoldedNorm(child))
    return model.eval().requires_grad_(False)


class FoldedNorm(nn.Module):
    """MVN as one LayerNorm, plus one scale and shift for each sample and channel."""

    layer_gain: Tensor
    instance_gain: Tensor
    batch_scale: Tensor
    batch_mean: Tensor
    bias: Tensor

    def __init__(self, norm: MultiViewNorm) -> None:
        super().__init__()
        alpha_bn, alpha_ln, alpha_in, weight, bias = norm.stacked_parameters()
        rows = {
            "layer_gain": alpha_ln * weight,
            "instance_gain": alpha_in * weight,
            "batch_scale": alpha_bn * weight * torch.rsqrt(norm.bn.running_var + norm.bn.eps),
            "batch_mean": norm.bn.running_mean,
            "bias": bias,
        }
        for name, row in rows.items():
            self.register_buffer(name, row.clone())
        self.eps, self.layer_eps, self.groups, self.channels = norm.eps, norm.layer_eps, norm.layer_groups, len(bias)
        self.axis = getattr(norm, "axis", 1 if isinstance(norm, MultiViewNorm2d) else -1)
        self.act = getattr(norm, "act", nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        if self.axis == -1:
            return self.act(self._normalize(x))
        inner = range(1, x.dim() - 1)
        y = self._normalize(x.permute(0, *(axis + 1 for axis in inner), 1))
        return self.act(y.permute(0, x.dim() - 1, *inner))

    def _normalize(self, x: Tensor) -> Tensor:
        positions = list(range(1, x.dim() - 1))
        mean = x.mean(positions, keepdim=True) if positions else x
        centred = x - mean
        variance = (centred * centred).mean(positions, keepdim=True) if positions else centred
        scale = self.batch_scale + self.instance_gain / torch.sqrt(variance + self.eps)
        shift = (mean - self.batch_mean) * self.batch_scale + self.bias
        return self._layer_view(x) + (centred * scale + shift)

    def _layer_view(self, x: Tensor) -> Tensor:
        if self.groups == 0:
            return F.layer_norm(x, [self.channels], self.layer_gain, eps=self.layer_eps)
        flat = x.reshape(x.shape[0], -1, self.channels)
        return reference.layer_view(flat, self.layer_eps, self.groups).reshape(x.shape) * self.layer_gain


class _SquaredReLU(nn.Module):
    def __init__(self, shift: Tensor | None = None) -> None:
        super().__init__()
        self.shift = None if shift is None else nn.Parameter(shift)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(x)
        return x * x if self.shift is None else x * x + self.shift


def _fold_mlp(mlp: Any) -> None:
    mlp.fc2.bias = nn.Parameter(mlp.fc2.weight.sum(1) * mlp.act.bias)
    mlp.fc2.weight.mul_(mlp.act.scale)
    mlp.act = _SquaredReLU()


def _fold_mixer(mixer: Any) -> None:
    """StarReLU's bias must stay, as the filters after it pad with zeros."""
    scale, sign = mixer.act1.scale, -1.0 if mixer.act1.scale < 0 else 1.0
    mixer.pwconv1.weight.mul_(scale.abs().sqrt())
    mixer.pwconv2.weight.mul_(sign)
    mixer.act1 = _SquaredReLU(sign * mixer.act1.bias)

"""Rewrites a model's layers for the ONNX export, into the fewest standard operators that give the same outputs."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normvit.adapt.norms import ActivatedNorm
from normvit.layers import MultiViewNorm, MultiViewNorm2d, MultiViewTokenMixer
from normvit.models.mvformer_blocks import Mlp
from normvit.ops import description, reference
from normvit.ops.matching import describe_for_inference


def folded(model: nn.Module) -> nn.Module:
    """Return a copy of the model for export, with MVNs, token mixers and MLPs rewritten in fewer operators.

    Layers that the user has changed stay as they are.
    """
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    for parent in list(model.modules()):
        if mlp := describe_for_inference(parent, Mlp):
            parent.act, parent.fc2 = _SquaredReLU(), _linear(*mlp.folded_second())
        for name, child in parent.named_children():
            if mixer := describe_for_inference(child, MultiViewTokenMixer):
                setattr(parent, name, FoldedMixer(mixer))
            elif norm := describe_for_inference(child, MultiViewNorm, MultiViewNorm2d, ActivatedNorm):
                setattr(parent, name, FoldedNorm(norm))
    return model.eval().requires_grad_(False)


class FoldedNorm(nn.Module):
    """MVN as one LayerNorm, plus one scale and shift for each sample and channel."""

    layer_gain: Tensor
    instance_gain: Tensor
    batch_gain: Tensor
    batch_mean: Tensor
    inverse_limit: Tensor
    bias: Tensor

    def __init__(self, norm: Any) -> None:
        super().__init__()
        for name, row in norm.folded()._asdict().items():
            self.register_buffer(name, row.clone())
        self.eps, self.layer_eps, self.groups = norm.eps, norm.layer_eps, norm.layer_groups
        self.channels = len(norm.weight)
        self.axis = getattr(norm, "axis", 1 if isinstance(norm, MultiViewNorm2d) else -1)
        self.act = getattr(norm, "act", nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        if self.axis == -1:
            return self.act(self._normalize(x))
        inner = range(1, x.dim() - 1)
        y = self._normalize(x.permute(0, *(axis + 1 for axis in inner), 1))
        return self.act(y.permute(0, x.dim() - 1, *inner))

    def _normalize(self, x: Tensor) -> Tensor:
        flat = x.reshape(x.shape[0], -1, self.channels)
        # The means are matrix products, which ONNX Runtime does several times as fast as its own.
        ones = flat.new_ones(1, flat.shape[1])
        shares = ones / ones.sum()
        mean = shares @ flat
        centred = flat - mean
        variance, offset = shares @ (centred * centred), mean - self.batch_mean
        batch_gain = self.batch_gain / (torch.sqrt(variance + offset * offset) * self.inverse_limit).clamp_min(1)
        scale = batch_gain + self.instance_gain / torch.sqrt(variance + self.eps)
        shift = offset * batch_gain + self.bias
        return (self._layer_view(flat) + (centred * scale + shift)).reshape_as(x)

    def _layer_view(self, flat: Tensor) -> Tensor:
        if self.groups == 0:
            return F.layer_norm(flat, [self.channels], self.layer_gain, eps=self.layer_eps)
        return reference.layer_view(flat, self.layer_eps, self.groups) * self.layer_gain


class _SquaredReLU(nn.Module):
    """relu(x)^2, plus an optional shift."""

    def __init__(self, shift: Tensor | None = None) -> None:
        super().__init__()
        self.shift = None if shift is None else nn.Parameter(shift)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(x)
        return x * x if self.shift is None else x * x + self.shift


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer: Any = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)
    return layer


class FoldedMixer(nn.Module):
    """The token mixer with a separate first layer for each group of channels, and StarReLU's scale folded away.

    With no split between a transpose and its filter, ONNX Runtime merges the transpose into its own change of layout.
    """

    def __init__(self, mixer: description.Mixer) -> None:
        super().__init__()
        first, second, (root, sign) = mixer.first, mixer.second, mixer.folded_scale()
        biases = [None] * len(mixer.widths) if first.bias is None else (first.bias * root).split(mixer.widths)
        self.widen = nn.ModuleList(map(_linear, (first.weight * root).split(mixer.widths), biases))
        self.act = _SquaredReLU(sign * mixer.bias)
        self.filters = nn.ModuleList(mixer.filters)
        self.narrow = _linear(sign * second.weight, second.bias)

    def forward(self, x: Tensor) -> Tensor:
        groups = zip(self.widen, self.filters, strict=True)
        mixed = [filters(self.act(widen(x)).permute(0, 3, 1, 2)) for widen, filters in groups]
        return self.narrow(torch.cat(mixed, dim=1).permute(0, 2, 3, 1))

"""Starts an MVFormer from a ConvFormer, with the same outputs.

A 7x7 filter does not fit a 3x3 or a pair of strips exactly. What is left over is kept as a frozen remainder,
which fine-tuning fades to zero.
"""

from collections.abc import Mapping
from typing import Any

import timm
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from normvit.adapt.surgery import substitute
from normvit.layers import MultiViewNorm, MultiViewTokenMixer
from normvit.layers.mvtm import depthwise_conv
from normvit.models import MVFormer
from normvit.ops.depthwise import depthwise
from normvit.ops.matching import is_depthwise_filter
from normvit_runtime.errors import NormvitError

CONVFORMERS = {"mvformer_t": "convformer_s18", "mvformer_s": "convformer_s36", "mvformer_b": "convformer_m36"}
# This is ConvFormer's eps, so that MVN's layer view is its LayerNorm exactly.
NORM_EPS = 1e-6


class WarmMixer(nn.Module):
    """An MVFormer token mixer plus `share` times the part of ConvFormer's 7x7 filters that its own cannot express."""

    share: Tensor

    def __init__(self, mixer: MultiViewTokenMixer) -> None:
        super().__init__()
        self.pwconv1, self.act1, self.filters, self.pwconv2 = mixer.pwconv1, mixer.act1, mixer.filters, mixer.pwconv2
        self.widths, like = mixer.widths, mixer.pwconv1.weight
        self.remainder = depthwise_conv(len(like), (7, 7), False, device=like.device, dtype=like.dtype)
        self.remainder.requires_grad_(False)
        self.register_buffer("share", like.new_ones(()))
        # The original mixer runs when the share is 0. The tuple keeps its weights from being listed twice.
        self.wrapped, self.faded = (mixer,), False

    def forward(self, x: Tensor) -> Tensor:
        (mixer,) = self.wrapped
        if self.faded:
            return mixer(x)
        hidden = self.pwconv1(x)
        if self.act1 is mixer.act1 and mixer.can_fuse(hidden) and is_depthwise_filter(self.remainder):
            affine = mixer.affine()
            own = depthwise(hidden, mixer.groups(), affine, "squared_relu")
            return self.pwconv2(own + depthwise(hidden, [[self.remainder]], affine * self.share, "squared_relu"))
        active = self.act1(hidden).permute(0, 3, 1, 2)
        own = torch.cat([f(part) for f, part in zip(mixer.groups(), active.split(self.widths, 1), strict=True)], 1)
        return self.pwconv2((own + self.share * self.remainder(active)).permute(0, 2, 3, 1))


def from_convformer(convformer: nn.Module) -> MVFormer:
    """Return an MVFormer with a ConvFormer's size and outputs. Fine-tune it while lowering `fade_remainder`.

    Args:
        convformer: One of timm's ConvFormers, which is left as it is.
    """
    state = convformer.state_dict()
    if "stages.3.blocks.0.token_mixer.pwconv1.weight" not in state or "stem.conv.weight" not in state:
        raise NormvitError(
            f"from_convformer needs one of timm's ConvFormers, and this {type(convformer).__name__} is not."
        )
    source: Any = convformer
    dims = [len(stage.blocks[0].norm1.weight) for stage in source.stages]
    depths, stem = [len(stage.blocks) for stage in source.stages], source.stem.conv
    name = "mvformer_t" if sum(depths) <= 18 else "mvformer_s" if dims[0] <= 64 else "mvformer_b"
    model: Any = timm.create_model(
        name,
        dims=dims,
        depths=depths,
        in_chans=stem.in_channels,
        num_classes=source.num_classes,
        global_pool=source.head.global_pool.pool_type,
        stem_stride=stem.stride[0],
        norm_eps=NORM_EPS,
        device=stem.weight.device,
        dtype=stem.weight.dtype,
    )
    warm_start(model, state)
    return model.train(convformer.training)


def add_remainders(model: MVFormer) -> None:
    """Give every token mixer an extra 7x7 filter, for the part of ConvFormer's filters that it cannot express."""
    stages: Any = model.stages
    for block in (block for stage in stages for block in stage.blocks):
        block.token_mixer = WarmMixer(block.token_mixer)


def warm_start(model: MVFormer, convformer: Mapping[str, Tensor]) -> None:
    """Give an MVFormer the weights of a ConvFormer of its size."""
    add_remainders(model)
    for norm in model.modules():
        if isinstance(norm, MultiViewNorm):
            norm.has_new_statistics = True
    state = model.state_dict()
    given = {key.replace(".filters.intermediate.0.", ".dwconv."): value for key, value in convformer.items()}
    try:
        for prefix, mixer in model.named_modules():
            if isinstance(mixer, WarmMixer):
                layers = (given.pop(f"{prefix}.{name}.weight") for name in ("pwconv1", "dwconv", "pwconv2"))
                _fit(mixer, *layers)
        for key, target in state.items():
            if key.endswith(("alpha_bn", "alpha_in")):
                target.zero_()
            elif key.endswith(("stem.conv.weight", "norm1.weight")) and key not in given:
                raise KeyError(key)
        for key, value in given.items():
            state[key].copy_(value.reshape(state[key].shape))
    except (KeyError, RuntimeError, ValueError, IndexError) as error:
        raise NormvitError(f"These are not the weights of a ConvFormer of this MVFormer's size ({error}).") from error


@torch.no_grad()
def _fit(mixer: Any, widen: Tensor, filters: Tensor, narrow: Tensor) -> None:
    """Copy ConvFormer's mixer weights in, assigning each hidden channel to the group whose filter fits it best."""
    widen, filters, narrow = (x.detach().cpu().double() for x in (widen.flatten(1), filters[:, 0], narrow.flatten(1)))
    if filters.shape != mixer.remainder.weight[:, 0].shape:
        raise ValueError(f"filters of shape {tuple(filters.shape)}")
    fits = [_nearest(filters, group) for group in mixer.filters.values()]
    importance = widen.square().sum(1).square() * narrow.square().sum(0)
    losses = torch.stack([(filters - fitted).square().sum((1, 2)) * importance for fitted, _ in fits])
    order = linear_sum_assignment(losses.repeat_interleave(torch.tensor(mixer.widths), 0).numpy())[1]
    remainders = []
    for group, (fitted, weights), channels in zip(
        mixer.filters.values(), fits, torch.as_tensor(order).split(mixer.widths), strict=True
    ):
        for conv, weight in zip(group, weights, strict=True):
            conv.weight.copy_(weight[channels, None])
        remainders.append((filters - fitted)[channels])
    mixer.remainder.weight.copy_(torch.cat(remainders)[:, None])
    mixer.pwconv1.weight.copy_(widen[order])
    mixer.pwconv2.weight.copy_(narrow[:, order])


def _nearest(filters: Tensor, group: Any) -> tuple[Tensor, list[Tensor]]:
    """Return the closest 7x7 filters that a group's convolutions can express, and the weights that express them."""
    size = group[0].kernel_size[0]
    grow, shrink = [(size - 7) // 2] * 2, [(7 - size) // 2] * 2
    # Negative padding crops.
    square = F.pad(filters, grow * 2)
    if len(group) == 1:
        return F.pad(square, shrink * 2), [square]
    u, s, v = torch.linalg.svd(square)
    column, row = u[:, :, :1] * s[:, :1, None].sqrt(), v[:, :1] * s[:, :1, None].sqrt()
    return F.pad(column @ row, shrink * 2), [column, row]


def set_remainder(model: nn.Module, share: float) -> None:
    """Scale the leftover ConvFormer filters in every token mixer by `share`, without replacing any module."""
    for mixer in model.modules():
        if isinstance(mixer, WarmMixer):
            mixer.share.fill_(share)
            mixer.faded = share == 0


def fade_remainder(model: nn.Module, share: float) -> nn.Module:
    """Scale the part of ConvFormer's filters that `from_convformer` could not fit into MVFormer's.

    Args:
        model: A model from `from_convformer`. It is changed in place and returned.
        share: From 1 down to 0. At 0 the remainder is dropped, leaving an ordinary MVFormer.
    """
    if not 0 <= share <= 1:
        raise NormvitError(f"The remainder's share must be from 0 to 1, not {share}.")
    set_remainder(model, share)
    if share == 0:
        substitute(model, {x: x.wrapped[0].train(x.training) for x in model.modules() if isinstance(x, WarmMixer)})
    return model


def without_remainder(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a state dict without the leftover ConvFormer filters, so that an ordinary MVFormer loads it."""
    return {key: value for key, value in state.items() if not key.endswith(("mixer.remainder.weight", "mixer.share"))}

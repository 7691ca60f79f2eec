"""Turns one norm layer into an MVN with the same output."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch
from timm import layers as timm_layers
from timm.layers.norm_act import FrozenBatchNormAct2d
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm
from torchvision.ops import FrozenBatchNorm2d

from normvit.adapt.batch_statistics import measuring
from normvit.layers import MultiViewNorm, MultiViewNorm2d
from normvit.layers.mvn import BATCH_VIEW_LIMIT
from normvit_runtime.errors import NormvitError

LAYOUTS = {"channels last": -1, "channels first": 1}
_FROZEN = (FrozenBatchNorm2d, FrozenBatchNormAct2d)
_RMS = (nn.RMSNorm, timm_layers.RmsNorm, timm_layers.RmsNorm2d)


class ActivatedNorm(MultiViewNorm):
    """MVN followed by the dropout and activation that timm fuses into some norms."""

    def __init__(self, channels: int, eps: float, axis: int, drop: nn.Module, act: nn.Module, **dd: Any) -> None:
        super().__init__(channels, eps, **dd)
        self.axis, self.drop, self.act = axis, drop, act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.drop(self.normalize(x.movedim(self.axis, -1)).movedim(-1, self.axis)))


def view_of(module: nn.Module) -> str | None:
    """Return whether a layer is a batch ("bn"), layer ("ln") or instance ("in") norm, or None if it is no such norm."""
    if isinstance(module, (_BatchNorm, *_FROZEN)):
        return "bn"
    if isinstance(module, _InstanceNorm):
        return "in"
    return "ln" if isinstance(module, (nn.LayerNorm, nn.GroupNorm, *_RMS)) else None


def to_mvn(norm: Any, channels: int, layout: str, like: Tensor) -> MultiViewNorm:
    """Return an MVN with this norm's output: the alpha for its kind of norm is 1, and the other two alphas are 0.

    `like` gives the device and dtype if the norm has no weight.
    """
    view, weight, bias = view_of(norm), getattr(norm, "weight", None), getattr(norm, "bias", None)
    like = like if weight is None else weight
    dd: Any = {"device": like.device, "dtype": like.dtype}
    # The new views never get a smaller eps than usual: a dead channel's variance is exactly 0.
    eps = torch.finfo(like.dtype).eps if norm.eps is None else norm.eps
    others = eps if view == "in" else max(eps, 1e-5)
    mvn: MultiViewNorm
    if hasattr(norm, "act"):
        mvn = ActivatedNorm(channels, others, LAYOUTS[layout], getattr(norm, "drop", nn.Identity()), norm.act, **dd)
    else:
        mvn = (MultiViewNorm if layout == "channels last" else MultiViewNorm2d)(channels, others, **dd)
    with torch.no_grad():
        for name in {"bn", "ln", "in"} - {view}:
            getattr(mvn, f"alpha_{name}").zero_()
        for ours, theirs in ((mvn.weight, weight), (mvn.bias, bias)):
            if theirs is not None:
                ours.copy_(theirs)
        if view == "bn":
            mvn.bn = _statistics_of(norm, channels, dd)
        elif view == "ln":
            mvn.layer_eps, mvn.layer_groups = eps, -1 if isinstance(norm, _RMS) else getattr(norm, "num_groups", 0)
    if weight is not None and not weight.requires_grad:
        mvn.weight.requires_grad_(False)
        mvn.bias.requires_grad_(False)
    if view == "bn":
        mvn.register_load_state_dict_post_hook(limit_if_views_are_mixed)
    else:
        mvn.has_new_statistics, mvn.batch_view_limit = True, BATCH_VIEW_LIMIT
    return mvn.train(norm.training)


def limit_if_views_are_mixed(mvn: Any, *_: object) -> None:
    """Cap the size of the batch norm term, as MVFormer does, in an MVN that replaced a BatchNorm with all alphas 1.

    Its running statistics then no longer fit. From the identity start, that limit could change its outputs.
    """
    if mvn.alpha_ln.mean() > 0.5:
        mvn.batch_view_limit = BATCH_VIEW_LIMIT


def _statistics_of(norm: Any, channels: int, dd: dict[str, Any]) -> nn.Module:
    """Return a BatchNorm with no affine that holds a copy of this one's running statistics."""
    child: Any
    if isinstance(norm, _FROZEN):
        child = FrozenBatchNorm2d(channels, norm.eps).to(**dd)
    else:
        kind: Any = nn.SyncBatchNorm if isinstance(norm, nn.SyncBatchNorm) else nn.BatchNorm2d
        child = kind(channels, norm.eps, norm.momentum, False, norm.track_running_stats, **dd)
        if isinstance(norm, nn.SyncBatchNorm):
            child.process_group = norm.process_group
    for name, buffer in child.named_buffers():
        if name not in ("weight", "bias"):
            buffer.copy_(getattr(norm, name))
    return child


def calibrate(model: nn.Module, batches: Iterable[Any], limit: int = 32) -> nn.Module:
    """Measure the batch statistics of the MVNs that `retrofit` added. Those copied from a BatchNorm are kept.

    Args:
        model: A retrofitted model, which is changed in place and returned.
        batches: Each a tensor of preprocessed images, or a tuple that starts with one.
        limit: The most batches to use.
    """
    fresh = [module.bn for module in model.modules() if isinstance(module, MultiViewNorm) and module.has_new_statistics]
    fresh = [bn for bn in fresh if isinstance(bn, _BatchNorm)]
    sample = [batch[0] if isinstance(batch, tuple | list) else batch for batch in islice(batches, limit)]
    if not all(torch.is_tensor(images) and images.dim() == 4 for images in sample) or not sample:
        raise NormvitError("calibrate needs a loader or a list of batches, each a tensor of (N, C, H, W) images.")
    with measuring(model, fresh):
        for images in sample if fresh else ():
            model(images.to(next(model.parameters())))
    return model

"""Grad-CAM (Selvaraju et al.) for any timm classifier."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from normvit_runtime.errors import NormvitError

# A feature map with a shorter side than this is too coarse to show a location.
_LEAST_SIDE = 4


def grad_cam(model: Any, images: Tensor, score_of: Callable[[Any], Tensor], stage: int | None = None) -> np.ndarray:
    """Return one image's heat map, from 0 to 1, for the score that `score_of` takes from the model's output.

    `stage` counts timm's feature maps from 1. By default it is the last of at least 4 x 4 that the score depends on.
    """
    entries = _feature_entries(model)
    if stage is not None and not 1 <= stage <= len(entries):
        raise NormvitError(f"--stage must be from 1 to {len(entries)} for this model.")
    outputs: dict[int, Tensor] = {}

    def hook_for(at: int) -> Any:
        def keep(_: object, __: object, output: Any) -> Any:
            if isinstance(output, Tensor):
                outputs[at] = output
                return output.clone()  # The next layer may work in place.

        return keep

    hooks = [module.register_forward_hook(hook_for(at)) for at, (module, _) in enumerate(entries)]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            score = score_of(model(images.clone().requires_grad_()))
            grads = torch.autograd.grad(score, list(outputs.values()), allow_unused=True)
    finally:
        for hook in hooks:
            hook.remove()
    maps, by_attention = {}, getattr(model, "global_pool", None) in ("token", "map")
    for (at, output), grad in zip(outputs.items(), grads, strict=True):
        if grad is not None:
            values, gradients = (_as_map(x[0].detach().float(), entries[at][1]) for x in (output, grad))
            if gradients.any() or stage == at + 1:
                maps[at + 1] = _weighted_sum(values, gradients.mean((1, 2), keepdim=True), by_attention)
    usable = [maps[stage]] if stage in maps else [x for x in maps.values() if min(x.shape) >= _LEAST_SIDE]
    if not maps:
        raise NormvitError("No feature map of this model affects its output, so Grad-CAM has nothing to show.")
    heat = usable[-1] if usable else next(iter(maps.values()))
    return (heat / heat.max().clamp_min(1e-30)).nan_to_num().cpu().numpy()


def _weighted_sum(values: Tensor, weights: Tensor, by_attention: bool) -> Tensor:
    """Sum a feature map's channels, weighted by their mean gradients.

    In a model that pools by attention, Grad-CAM's usual sum often cancels out on the object. There each channel counts
    only where it departs from its median in the direction that favours the class.
    """
    if not by_attention:
        return (weights * values).sum(0).relu()
    total = (weights * (values - values.flatten(1).median(1).values[:, None, None])).relu().sum(0)
    return total - total.min()


def _feature_entries(model: Any) -> list[tuple[torch.nn.Module, int]]:
    """Return the module and the number of channels of each of timm's feature maps."""
    try:
        return [(model.get_submodule(entry["module"]), entry["num_chs"]) for entry in list(model.feature_info)]
    except (AttributeError, KeyError, TypeError):
        raise NormvitError(f"timm names no feature maps of {type(model).__name__}, which Grad-CAM needs.") from None


def _as_map(x: Tensor, channels: int) -> Tensor:
    """Reshape (H, W, C) or (tokens, C) features to (C, H, W). Maps are square, and class tokens come first."""
    if x.dim() == 2:
        side = int(len(x) ** 0.5)
        return x[len(x) - side * side :].T.reshape(-1, side, side)
    return x if len(x) == channels else x.permute(2, 0, 1)

"""A classifier's settings, from its data and the machine."""

import statistics
from typing import Any

from normvit.models import bundled, timm_models
from normvit.recipes.settings import Settings
from normvit.tasks.context import RunContext, dinov2_blocks

# AdamW's peak rate at a batch of 32, from scratch.
_SCRATCH_RATES = {"mvformer": 3e-4, "vibid": 5e-4}


def defaults(context: RunContext) -> dict[str, Any]:
    asked, earlier, images, on_cpu = context.asked, context.earlier, context.images, context.on_cpu
    cfg, warm = timm_models.default_cfg(asked.model), asked.is_warm
    largest = cfg.input_size[-1] if not on_cpu else 128 if warm else 96
    size = max(min(16 * round(statistics.median(map(min, context.sizes)) / 16), largest), 64 if warm else 32)
    chosen: dict[str, Any] = {"img_size": cfg.input_size[-1] if cfg.fixed_input_size else size}
    if not warm and (asked.model == "vibid_nano" or (asked.model == "mvformer_nano" and asked.teacher)):
        # Under AdamW these are still far from fitting their data, or their teacher, when a short run ends.
        chosen["optimizer"] = "muon"
    if warm:
        chosen["fit_head"] = True
        chosen["crop_pct"] = earlier.preprocessing.crop_pct if earlier else cfg.crop_pct
    if context.given.get("img_size", earlier.preprocessing.size if earlier else chosen["img_size"]) <= 64:
        # Small images are framed tightly already.
        chosen |= {"crop_scale": 0.7, "crop_pct": 1.0}
    chosen["batch_size"] = 16 if images < 500 else 32 if images < 10_000 else 64 if on_cpu else 256
    budget = (20_000 if warm else 100_000) * (1 if on_cpu else 20)
    chosen["epochs"] = min(max(round(budget / images), 5 if warm else 10), 30 if warm else 100)
    if context.dinov2_blocks:
        return chosen | _from_dinov2(context, context.dinov2_blocks)
    return chosen | (_from_distilled_nano(context) if context.is_distilled_nano else {})


def _from_distilled_nano(context: RunContext) -> dict[str, Any]:
    """So small a model still has much to learn, and its filters are made for objects of about 100 px."""
    side = statistics.median(map(min, context.sizes))
    largest = bundled.SIZE if context.on_cpu else 224
    budget = 32_000 if context.on_cpu else 400_000
    return {
        "img_size": max(min(32 * round(side / 32), largest), 96),
        "optimizer": "muon",
        "crop_pct": 1.0,
        # Without it, a few thousand images are learned by heart in five epochs.
        "rand_augment": "rand-m7-mstd0.5-inc1",
        "epochs": min(max(round(budget / context.images), 5), 40),
    }


def _from_dinov2(context: RunContext, blocks: int) -> dict[str, Any]:
    """A head on its frozen features is hard to beat, so a CPU spends little on trying."""
    side = 14 * round(statistics.median(map(min, context.sizes)) / 14)
    if not context.on_cpu:
        return {"img_size": max(min(side, 224), 112)}
    epochs = min(max(round(3_000 / context.images), 1), 10)
    return {"img_size": max(min(side, 140), 112), "freeze_stages": blocks * 2 // 3, "epochs": epochs}


def learning_rate(settings: Settings, context: RunContext) -> float:
    model, family = settings.model, timm_models.family(settings.model)
    if settings.optimizer == "sgd":
        rate = 0.01 if settings.is_warm else 0.07
    elif dinov2_blocks(settings):
        rate = 2e-5
    elif context.is_distilled_nano and settings.optimizer == "muon":
        rate = 1.5e-3 if family == "vibid" else 7e-4
    elif settings.is_warm:
        rate = 7e-4 if _is_batch_normed(model) else 2e-4
    elif settings.optimizer == "muon" and family == "mvformer":
        rate = 1e-3
    else:
        rate = _SCRATCH_RATES.get(family, 1.4e-3 if _is_batch_normed(model) else 5e-4)
    return rate * min(settings.batch_size / 32, 8) ** 0.5


def _is_batch_normed(name: str) -> bool:
    """Such networks take, and need, about three times a transformer's rate."""
    kinds = [type(module).__name__ for module in timm_models.create(name, False, 0.0).modules()]
    return any("BatchNorm" in kind for kind in kinds) and not any("LayerNorm" in kind for kind in kinds)

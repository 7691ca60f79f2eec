"""What rare classes and odd shapes change in a classifier's settings."""

import statistics
from typing import Any

import numpy as np

from normvit.models import timm_models
from normvit.tasks import flips
from normvit.tasks.balance import imbalance
from normvit.tasks.classification.shapes import crop_warnings
from normvit.tasks.context import RunContext
from normvit_runtime.console import warn

IMBALANCED = 4
# What names the image may lie anywhere in it, and a crop that misses it has the wrong label.
_WHOLE_IMAGE_CROP_SCALE = 0.85


def data_defaults(context: RunContext) -> dict[str, Any]:
    counts, too_long = np.bincount(context.train.targets), crop_warnings(context.sizes)
    is_imbalanced = imbalance(counts) >= IMBALANCED
    chosen: dict[str, Any] = {"balance": "resample"} if is_imbalanced else {}
    if context.given.get("balance", is_imbalanced):
        chosen["metric"] = "macro_f1"
    is_inspection = looks_like_inspection(context)
    chosen |= resizing(context, "squash" if is_inspection or (is_imbalanced and too_long) else "crop")
    if is_inspection and context.is_distilled_nano:
        chosen |= _for_inspection(context)
    if chosen["resize"] == "crop" and "resize" not in context.given:
        for warning in too_long:
            warn(warning)
    return chosen


def looks_like_inspection(context: RunContext) -> bool:
    """Where most images are of one class, that is usually "normal", and the others differ from it in one spot."""
    counts = np.bincount(context.train.targets)
    return imbalance(counts) >= IMBALANCED and counts.max() > counts.sum() / 2


def _for_inspection(context: RunContext) -> dict[str, Any]:
    """With few flawed parts to learn from, a model would sooner learn each part's outline and lighting."""
    side = 32 * round(statistics.median(map(max, context.sizes)) / 32)
    size = context.given.get("img_size", max(min(side, 192 if context.on_cpu else 384), 96))
    budget = (12_000 if context.on_cpu else 100_000) * (192 / size) ** 2
    chosen: dict[str, Any] = {"img_size": size, "epochs": min(max(round(budget / context.images), 3), 40)}
    if context.images < 2_000:
        chosen["batch_size"] = 16
    if timm_models.family(context.asked.model) == "mvformer":
        # A mean would dilute the one position that shows the flaw.
        chosen["model_args"] = {"global_pool": "max"}
    # RandAugment's shifts and turns could move the flaw out of the image.
    return chosen | flips.for_surfaces(context.asked) | {"color_jitter": 0.4, "rand_augment": None}


def resizing(context: RunContext, usual: str) -> dict[str, Any]:
    """A model that goes on from an earlier one which saw whole images keeps seeing them."""
    earlier = context.earlier.preprocessing.resize if context.earlier else "crop"
    resize = context.given.get("resize", usual if earlier == "crop" else earlier)
    return {"resize": resize} | ({} if resize == "crop" else {"crop_scale": _WHOLE_IMAGE_CROP_SCALE, "crop_pct": 1.0})

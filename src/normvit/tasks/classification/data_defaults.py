"""What rare classes and odd shapes change in a classifier's settings."""

from typing import Any

import numpy as np

from normvit.console import warn
from normvit.tasks.balance import imbalance
from normvit.tasks.classification.shapes import crop_warnings
from normvit.tasks.facts import Facts

IMBALANCED = 4
# What names the image may lie anywhere in it, and a crop that misses it has the wrong label.
_WHOLE_IMAGE_CROP_SCALE = 0.85


def data_defaults(facts: Facts) -> dict[str, Any]:
    counts, too_long = np.bincount(facts.train.targets), crop_warnings(facts.sizes)
    is_imbalanced = imbalance(counts) >= IMBALANCED
    chosen: dict[str, Any] = {"balance": "resample"} if is_imbalanced else {}
    if facts.given.get("balance", is_imbalanced):
        chosen["metric"] = "macro_f1"
    # Where most images are of one class, that is usually "normal", and the others differ from it in one spot.
    looks_for_exceptions = is_imbalanced and (counts.max() > counts.sum() / 2 or bool(too_long))
    chosen |= resizing(facts, "squash" if looks_for_exceptions else "crop")
    if chosen["resize"] == "crop" and "resize" not in facts.given:
        for warning in too_long:
            warn(warning)
    return chosen


def resizing(facts: Facts, usual: str) -> dict[str, Any]:
    """A model that goes on from an earlier one which saw whole images keeps seeing them."""
    earlier = facts.earlier.preprocessing.resize if facts.earlier else "crop"
    resize = facts.given.get("resize", usual if earlier == "crop" else earlier)
    return {"resize": resize} | ({} if resize == "crop" else {"crop_scale": _WHOLE_IMAGE_CROP_SCALE, "crop_pct": 1.0})

"""Box and mask AP, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from normvit.runs.scores import Scores


class Scene(NamedTuple):
    """One image's true and found objects, as COCO annotations whose category_id is a class index."""

    image_id: Any
    truth: list[dict[str, Any]]
    found: list[dict[str, Any]]


def summarize(scenes: Sequence[Scene], classes: Sequence[str], with_masks: bool) -> Scores:
    counts = np.bincount(
        [o["category_id"] for s in scenes for o in s.truth if not o["iscrowd"]], minlength=len(classes)
    )
    per_class: dict[str, Any] = {name: {"count": count} for name, count in zip(classes, counts.tolist(), strict=True)}
    figures = {}
    for name, kind in {"box": "bbox", "mask": "segm"}.items() if with_masks else [("box", "bbox")]:
        precision = _precision(scenes, len(classes), kind)
        for suffix, thresholds in {"": slice(None), "50": slice(0, 1), "75": slice(5, 6)}.items():
            figures[f"{name}_ap{suffix}"] = _mean(precision[thresholds]) or 0.0
        for index, label in enumerate(classes):
            per_class[label] |= {
                f"{name}_ap": _mean(precision[..., index]),
                f"{name}_ap50": _mean(precision[0, :, index]),
            }
    return Scores(figures, per_class)


def _precision(scenes: Sequence[Scene], classes: int, kind: Any) -> np.ndarray:
    """By IoU threshold, recall and class; -1 where a class has no object."""
    # pycocotools prints as it goes, and stdout is for results.
    with contextlib.redirect_stdout(io.StringIO()):
        sides = [_index([getattr(scene, side) for scene in scenes], classes) for side in ("truth", "found")]
        evaluation: Any = COCOeval(sides[0], sides[1], kind)
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][..., 0, 0]


def _index(images: list[list[dict[str, Any]]], classes: int) -> COCO:
    objects = [entry | {"image_id": index, "area": 1} for index, entries in enumerate(images) for entry in entries]
    coco: Any = COCO()
    coco.dataset = {
        # The sizes matter only for polygons, and every mask here is RLE.
        "images": [{"id": index, "width": 1, "height": 1} for index in range(len(images))],
        "categories": [{"id": index} for index in range(classes)],
        # To COCOeval an id of 0 means no match.
        "annotations": [entry | {"id": number} for number, entry in enumerate(objects, 1)],
    }
    coco.createIndex()
    return coco


def _mean(precision: np.ndarray) -> float | None:
    return round(float(precision[precision > -1].mean()), 12) if (precision > -1).any() else None

"""Box and mask AP, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from normvit.runs.scores import Scores

LEAST_IOU = 0.5
# COCOeval tries every pair of an image in Python, so an image with more is scored in parts of a few objects.
_MOST_PAIRS, _OBJECTS_A_PART = 20_000, 16


class Scene(NamedTuple):
    """One image's true and found objects, as COCO annotations whose category_id is a class index."""

    image_id: Any
    truth: list[dict[str, Any]]
    found: list[dict[str, Any]]
    # Whether the limit on objects kept some from being found.
    is_cut_short: bool = False


def summarize(scenes: Sequence[Scene], classes: Sequence[str], with_masks: bool) -> Scores:
    """Compute COCO's AP, AP50 and AP75 of boxes, and of masks if asked, overall and for each class."""
    counts = np.bincount(
        [o["category_id"] for s in scenes for o in s.truth if not o["iscrowd"]], minlength=len(classes)
    )
    per_class: dict[str, Any] = {name: {"count": count} for name, count in zip(classes, counts.tolist(), strict=True)}
    figures = {}
    for name, kind in {"box": "bbox", "mask": "segm"}.items() if with_masks else [("box", "bbox")]:
        precision = precisions(scenes, len(classes), kind)
        for suffix, thresholds in {"": slice(None), "50": slice(0, 1), "75": slice(5, 6)}.items():
            figures[f"{name}_ap{suffix}"] = _mean(precision[thresholds]) or 0.0
        for index, label in enumerate(classes):
            per_class[label] |= {
                f"{name}_ap": _mean(precision[..., index]),
                f"{name}_ap50": _mean(precision[0, :, index]),
            }
    return Scores(figures, per_class)


def precisions(scenes: Sequence[Scene], classes: int, kind: Any) -> np.ndarray:
    """Return COCO's precision array, by IoU threshold, recall and class. It is -1 where a class has no object."""
    scenes = [part for scene in scenes for part in _parts(scene, "bbox" if kind == "bbox" else "segmentation")]
    # Everything that was found counts. The model has applied its own limit.
    most = max(100, *(len(scene.found) for scene in scenes))
    # pycocotools prints as it goes, and stdout is for results.
    with contextlib.redirect_stdout(io.StringIO()):
        sides = [_index([getattr(scene, side) for scene in scenes], classes) for side in ("truth", "found")]
        evaluation: Any = COCOeval(sides[0], sides[1], kind)
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [most]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][..., 0, 0]


def overlaps(scene: Scene, shape: str = "bbox") -> np.ndarray:
    """Return the IoU of each found object with each true one. For a crowd, it is the found object's share in it."""
    found, truth = ([entry[shape] for entry in side] for side in (scene.found, scene.truth))
    return np.reshape(rle.iou(found, truth, [entry["iscrowd"] for entry in scene.truth]), (len(found), len(truth)))


def _parts(scene: Scene, shape: str) -> list[Scene]:
    """Split a crowded image into small scenes. Objects that could match stay together, so the score is the same."""
    found, total = len(scene.found), len(scene.found) + len(scene.truth)
    if found * len(scene.truth) <= _MOST_PAIRS:
        return [scene]
    rows, columns = np.nonzero(overlaps(scene, shape) >= LEAST_IOU)
    links = coo_array((np.ones(len(rows)), (rows, found + columns)), (total, total))
    parts = [Scene(scene.image_id, [], []) for _ in range(1 + len(scene.truth) // _OBJECTS_A_PART)]
    for index, cluster in enumerate(connected_components(links, directed=False)[1].tolist()):
        part = parts[cluster % len(parts)]
        if index < found:
            part.found.append(scene.found[index])
        else:
            part.truth.append(scene.truth[index - found])
    return parts


def _index(images: list[list[dict[str, Any]]], classes: int) -> COCO:
    """Build a pycocotools data set from each image's annotations."""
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

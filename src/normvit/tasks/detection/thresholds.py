"""Each class's score threshold, and the precision, recall and F1 that it gives, for boxes at an IoU of 0.5."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from normvit.runs.scores import Scores
from normvit.tasks.detection.metrics import LEAST_IOU, Scene, overlaps
from normvit_runtime.tasks.prediction import MIN_SCORE

# A class with this many validation objects gets a threshold midway between its own best and that of all classes.
_PRIOR_OBJECTS = 5


class Matching(NamedTuple):
    """Boolean arrays over a scene's found objects (the first two) and its true ones. Crowds count in none."""

    is_hit: np.ndarray
    is_false_alarm: np.ndarray
    is_missed: np.ndarray


def match(scene: Scene) -> Matching:
    """Match found objects, which come best first, with true ones by COCO's rules."""
    found, truth = ([entry["category_id"] for entry in side] for side in (scene.found, scene.truth))
    ious, is_crowd = overlaps(scene), np.array([entry["iscrowd"] for entry in scene.truth], bool)
    fits = (ious >= LEAST_IOU) & np.equal.outer(found, truth)
    is_hit, is_missed = np.zeros(len(found), bool), ~is_crowd
    for row in np.flatnonzero(fits.any(1)):
        if (free := fits[row] & is_missed).any():
            is_hit[row], is_missed[np.argmax(ious[row] * free)] = True, False
    return Matching(is_hit, ~is_hit & ~fits[:, is_crowd].any(1), is_missed)


def best_thresholds(scenes: Sequence[Scene], classes: int, floor: float) -> list[float]:
    """Return each class's threshold for the best F1. The fewer objects it has, the nearer to that of all classes.

    Args:
        scenes: The validation images.
        classes: The number of classes.
        floor: The model gives no object that scores less.
    """
    labels, scores, is_hit, counts = _tally(scenes, classes)
    shared = _best_threshold(scores, is_hit, counts.sum(), floor) or MIN_SCORE
    own = [
        _best_threshold(scores[labels == i], is_hit[labels == i], counts[i], floor) or shared for i in range(classes)
    ]
    return ((counts * own + _PRIOR_OBJECTS * shared) / (counts + _PRIOR_OBJECTS)).tolist()


def scores_at(scenes: Sequence[Scene], classes: Sequence[str], thresholds: Sequence[float]) -> Scores:
    """Return precision, recall and F1 over all objects, and for each class, where one with nothing to count is None."""
    labels, scores, is_hit, counts = _tally(scenes, len(classes))
    is_kept = scores >= np.array(thresholds)[labels]
    hits, claims = (np.bincount(labels[rows], minlength=len(classes)) for rows in (is_kept & is_hit, is_kept))
    per_class = {
        name: _rates(hits[i], claims[i], counts[i]) | {"threshold": thresholds[i]} for i, name in enumerate(classes)
    }
    overall = _rates(hits.sum(), claims.sum(), counts.sum())
    return Scores({name: value or 0.0 for name, value in overall.items()}, per_class)


def _rates(hits: int, claims: int, count: int) -> dict[str, float | None]:
    totals = {"precision": claims, "recall": count, "f1": (claims + count) / 2}
    return {name: float(hits / total) if total else None for name, total in totals.items()}


def _tally(scenes: Sequence[Scene], classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the label, score and rightness of each hit and false alarm, and each class's number of true objects."""
    rows = [
        (entry["category_id"], entry["score"], is_hit)
        for scene in scenes
        for entry, is_hit, is_false_alarm in zip(scene.found, *match(scene)[:2], strict=True)
        if is_hit or is_false_alarm
    ]
    labels, scores, hits = np.array(rows, float).reshape(-1, 3).T
    truth = [entry["category_id"] for scene in scenes for entry in scene.truth if not entry["iscrowd"]]
    return labels.astype(int), scores, hits > 0, np.bincount(truth, minlength=classes)


def _best_threshold(scores: np.ndarray, is_hit: np.ndarray, count: int, floor: float) -> float | None:
    """Return the threshold with the best F1, midway between the scores on either side, or None if nothing is a hit."""
    if not is_hit.any():
        return None
    order = np.argsort(-scores, kind="stable")
    ranked, hits = np.append(scores[order], min(floor, scores.min() / 2)), np.cumsum(is_hit[order])
    # A threshold cannot part equal scores.
    cuts = np.flatnonzero(ranked[1:] < ranked[:-1])
    last = cuts[np.argmax(hits[cuts] / (cuts + 1 + count))]
    return float(ranked[last] + ranked[last + 1]) / 2

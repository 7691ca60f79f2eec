"""Average precision and F1 for each label, and the threshold that gives the best F1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from normvit.runs.scores import Scores
from normvit.tasks import ranking
from normvit_runtime.tasks.multilabel.pipeline import DEFAULT_THRESHOLD

METRICS = ("map", "macro_f1", "micro_f1", "balanced_accuracy", "auroc", "exact_match")


class Outcome(NamedTuple):
    """An image's true labels as booleans, and the model's score for each label."""

    truth: np.ndarray
    scores: np.ndarray


def stacked(outcomes: Sequence[Outcome]) -> Outcome:
    """Stack the images' outcomes into matrices of (images, labels)."""
    return Outcome(np.stack([o.truth for o in outcomes]), np.stack([o.scores for o in outcomes]))


def best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """Return one label's threshold with the best F1, midway between the scores on either side of it."""
    if truth.all() or not truth.any():
        return DEFAULT_THRESHOLD
    order = np.argsort(-scores, kind="stable")
    ranked, hits = scores[order].astype(float), np.cumsum(truth[order])
    # A threshold cannot part equal scores.
    cuts = np.flatnonzero(np.append(ranked[1:] < ranked[:-1], True))
    last = cuts[np.argmax(hits[cuts] / (cuts + 1 + hits[-1]))]
    return float(ranked[last] + np.append(ranked, 0)[last + 1]) / 2


def summarize(
    outcomes: Sequence[Outcome], classes: Sequence[str], thresholds: np.ndarray, unseen: np.ndarray | bool = False
) -> Scores:
    """Score each label and average. A score with nothing to count is None, and is left out of the mean.

    A label marked `unseen` was never trained on, so it counts as missed wherever it occurs, whatever luck it has.
    """
    truth, scores = stacked(outcomes)
    unseen = np.broadcast_to(unseen, len(classes))
    scores = np.where(unseen, 0, scores)
    chosen = (scores >= thresholds) & ~unseen
    counts, hits, claims = (x.sum(0).tolist() for x in (truth, truth & chosen, chosen))
    rows: list[dict[str, float | None]] = [
        {
            "count": count,
            "ap": 0.0 if count and unseen[index] else ranking.average_precision(truth[:, index], scores[:, index]),
            "f1": 2 * hit / (count + claim) if count + claim else None,
            "precision": hit / claim if claim else None,
            "recall": hit / count if count else None,
            "auroc": ranking.auroc(truth[:, index], scores[:, index]),
            "threshold": float(thresholds[index]),
        }
        for index, (count, hit, claim) in enumerate(zip(counts, hits, claims, strict=True))
    ]
    figures = ranking.means(
        {
            "map": [row["ap"] for row in rows],
            "macro_f1": [row["f1"] for row in rows],
            "micro_f1": [2 * sum(hits) / total] if (total := sum(counts) + sum(claims)) else [],
            "balanced_accuracy": [_balanced_accuracy(*pair) for pair in zip(truth.T, chosen.T, strict=True)],
            "auroc": [row["auroc"] for row in rows],
            "exact_match": [float((truth == chosen).all(1).mean())],
            # What the same score for every image would get.
            "constant_map": [count / len(truth) for count in counts if count],
        }
    )
    return Scores(figures, dict(zip(classes, rows, strict=True)))


def _balanced_accuracy(truth: np.ndarray, chosen: np.ndarray) -> float | None:
    return float(chosen[truth].mean() + (~chosen[~truth]).mean()) / 2 if truth.any() and not truth.all() else None

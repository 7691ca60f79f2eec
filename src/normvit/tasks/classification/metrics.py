"""Top-1, top-5 and per-class figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from normvit.runs.scores import Scores


class Outcome(NamedTuple):
    label: int
    predicted: int
    score: float
    in_top5: bool


def summarize(outcomes: Sequence[Outcome], classes: Sequence[str]) -> Scores:
    """A class's `top1` is its recall. A figure with nothing to count is None."""
    labels, predicted, _, in_top5 = map(np.array, zip(*outcomes, strict=True))
    right = labels == predicted
    counts, hits, claims = (np.bincount(x, minlength=len(classes)).tolist() for x in (labels, labels[right], predicted))
    per_class = {
        name: {"count": count, "top1": hit / count if count else None, "precision": hit / claim if claim else None}
        for name, count, hit, claim in zip(classes, counts, hits, claims, strict=True)
    }
    return Scores({"top1": float(right.mean()), "top5": float(in_top5.mean())}, per_class)

"""A classifier's metrics: top-1, top-5, macro F1, balanced accuracy and AUROC."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from normvit.runs.scores import Scores
from normvit.tasks import ranking
from normvit_runtime.tasks.classification.prediction import Likeliest

METRICS = ("top1", "top5", "macro_f1", "balanced_accuracy", "auroc")


class Outcome(NamedTuple):
    """One image's label and prediction."""

    label: int
    predicted: int
    score: float
    in_top5: bool
    likeliest: Likeliest


def class_scores(outcomes: Sequence[Outcome], classes: int) -> Iterator[np.ndarray]:
    """Yield, for each class, every image's predicted probability of it."""
    columns, scores = (np.stack(part) for part in zip(*(outcome.likeliest for outcome in outcomes), strict=True))
    rows = np.arange(len(outcomes)).repeat(columns.shape[1])
    matrix = coo_array((scores.ravel(), (rows, columns.ravel())), (len(outcomes), classes)).tocsc()
    return (matrix[:, [index]].toarray()[:, 0] for index in range(classes))


def summarize(outcomes: Sequence[Outcome], classes: Sequence[str]) -> Scores:
    """Compute the overall and per-class metrics. A class's `top1` is its recall.

    A metric with nothing to count is None, and is left out of the mean.
    """
    labels, predicted, in_top5 = np.array([(o.label, o.predicted, o.in_top5) for o in outcomes]).T
    right = labels == predicted
    counts, hits, claims = (np.bincount(x, minlength=len(classes)).tolist() for x in (labels, labels[right], predicted))
    rows: list[dict[str, float | None]] = [
        {
            "count": count,
            "top1": hit / count if count else None,
            "precision": hit / claim if claim else None,
            "f1": 2 * hit / (count + claim) if count + claim else None,
            "auroc": ranking.auroc(labels == index, scores),
        }
        for index, (count, hit, claim, scores) in enumerate(
            zip(counts, hits, claims, class_scores(outcomes, len(classes)), strict=True)
        )
    ]
    figures = {"top1": float(right.mean()), "top5": float(in_top5.mean())}
    columns = {"macro_f1": "f1", "balanced_accuracy": "top1", "auroc": "auroc"}
    figures |= ranking.means({name: [row[column] for row in rows] for name, column in columns.items()})
    # What always answering the commonest class of these images would score.
    share = max(counts) / len(outcomes)
    figures |= {"majority_top1": share, "majority_macro_f1": 2 * share / (1 + share) / sum(map(bool, counts))}
    return Scores(figures, dict(zip(classes, rows, strict=True)))

"""mIoU, from one confusion matrix over the whole set."""

from collections.abc import Sequence

import numpy as np

from normvit.runs.scores import Scores
from normvit_runtime.images.strips import strips

METRICS = ("miou", "pixel_accuracy", "macro_f1", "balanced_accuracy")

# The cells of one image's confusion matrix that are not zero, and their counts.
Cells = tuple[np.ndarray, np.ndarray]


def cells(predicted: np.ndarray, target: np.ndarray, classes: int) -> Cells:
    """Return one image's confusion matrix in sparse form: flat indices and pixel counts."""
    counts = np.zeros(classes * classes, np.int64)
    for rows in strips(target):
        found, truth = predicted[rows], target[rows]
        labelled = truth >= 0
        counts += np.bincount(truth[labelled].astype(np.int64) * classes + found[labelled], minlength=len(counts))
    return np.flatnonzero(counts), counts[counts > 0]


def confusion_matrix(images: Sequence[Cells], classes: int) -> np.ndarray:
    """Sum the images' sparse matrices into one of (true class, predicted class)."""
    matrix = np.zeros(classes * classes, np.int64)
    for where, counts in images:
        matrix[where] += counts
    return matrix.reshape(classes, classes)


def summarize(images: Sequence[Cells], classes: Sequence[str]) -> Scores:
    """Compute mIoU and the other metrics. A class that is neither labelled nor predicted is left out of the means."""
    matrix = confusion_matrix(images, len(classes))
    hits, pixels = matrix.diagonal().tolist(), matrix.sum(1).tolist()
    unions = (matrix.sum(0) + matrix.sum(1) - matrix.diagonal()).tolist()
    ious = [hit / union if union else None for hit, union in zip(hits, unions, strict=True)]
    figures = {
        "miou": _mean(ious),
        "pixel_accuracy": sum(hits) / max(sum(pixels), 1),
        "macro_f1": _mean([2 * iou / (1 + iou) for iou in ious if iou is not None]),
        "balanced_accuracy": _mean([hit / count for hit, count in zip(hits, pixels, strict=True) if count]),
    }
    rows = zip(classes, pixels, ious, strict=True)
    return Scores(figures, {name: {"pixels": count, "iou": iou} for name, count, iou in rows})


def _mean(values: Sequence[float | None]) -> float:
    known = [value for value in values if value is not None]
    return sum(known) / max(len(known), 1)

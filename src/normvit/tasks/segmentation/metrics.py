"""mIoU, from one confusion matrix over the whole set."""

from collections.abc import Sequence

import numpy as np

from normvit.runs.scores import Scores

# The cells of one image's confusion matrix that are not zero, and their counts.
Cells = tuple[np.ndarray, np.ndarray]


def cells(predicted: np.ndarray, target: np.ndarray, classes: int) -> Cells:
    labelled = target >= 0
    counts = np.bincount(target[labelled].astype(np.int64) * classes + predicted[labelled])
    return np.flatnonzero(counts), counts[counts > 0]


def confusion(images: Sequence[Cells], classes: int) -> np.ndarray:
    matrix = np.zeros(classes * classes, np.int64)
    for where, counts in images:
        matrix[where] += counts
    return matrix.reshape(classes, classes)


def summarize(images: Sequence[Cells], classes: Sequence[str]) -> Scores:
    """A class that is neither labelled nor predicted anywhere has no IoU, and is left out of the mean."""
    matrix = confusion(images, len(classes))
    hits, pixels = matrix.diagonal().tolist(), matrix.sum(1).tolist()
    unions = (matrix.sum(0) + matrix.sum(1) - matrix.diagonal()).tolist()
    ious = [hit / union if union else None for hit, union in zip(hits, unions, strict=True)]
    scored = [iou for iou in ious if iou is not None]
    return Scores(
        {"miou": sum(scored) / max(len(scored), 1), "pixel_accuracy": sum(hits) / max(sum(pixels), 1)},
        {name: {"pixels": count, "iou": iou} for name, count, iou in zip(classes, pixels, ious, strict=True)},
    )

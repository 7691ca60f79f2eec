"""Ranking metrics of one class's scores. scikit-learn is slow to import, so each function imports it."""

import numpy as np

from normvit.plots.precision_recall import Curve


def auroc(truth: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the area under the ROC curve, or None unless there are both positive and negative images."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(truth, scores)) if truth.any() and not truth.all() else None


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the area under the precision-recall curve, or None if there is no positive image."""
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(truth, scores)) if truth.any() else None


def curve(name: str, truth: np.ndarray, scores: np.ndarray, chosen: np.ndarray) -> Curve | None:
    """Return a class's precision-recall curve, with the point for the images that the model has `chosen`."""
    from sklearn.metrics import precision_recall_curve

    if (area := average_precision(truth, scores)) is None:
        return None
    precision, recall, _ = precision_recall_curve(truth, scores)
    # scikit-learn ends the curve on a precision of 1 that no threshold gives.
    precision[-1] = precision[-2]
    hits = (truth & chosen).sum()
    point = (hits / truth.sum(), hits / chosen.sum()) if chosen.any() else None
    return Curve(name, area, recall[::-1], precision[::-1], point)


def means(columns: dict[str, list[float | None]]) -> dict[str, float]:
    """Return each metric's mean over the classes where it is not None. One that no class has is left out."""
    known = {name: [value for value in values if value is not None] for name, values in columns.items()}
    return {name: sum(values) / len(values) for name, values in known.items() if values}

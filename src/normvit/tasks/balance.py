"""Loss weights and sampling rates that favour rare classes."""

import numpy as np

from normvit.recipes.settings import Settings
from normvit_runtime.card import Card

_WAYS = {
    "weights": "weigh more in the loss",
    "resample": "are drawn more often",
    "both": "weigh more in the loss and are drawn more often",
}


def imbalance(counts: np.ndarray) -> float:
    """Return the commonest class's count divided by the rarest's, among the classes that occur."""
    return float(counts.max() / counts[counts > 0].min()) if counts.any() else 1.0


def class_weights(counts: np.ndarray) -> np.ndarray:
    """Return each class's weight: the square root of how many times rarer it is than the commonest.

    The whole ratio would let a few images, and any wrong label among them, outweigh all the others.
    """
    return np.sqrt(max(counts.max(), 1) / np.maximum(counts, 1))


def reweighs(settings: Settings) -> bool:
    return settings.balance in ("weights", "both")


def resamples(settings: Settings) -> bool:
    return settings.balance in ("resample", "both")


def repeats_by_rarest(present: np.ndarray) -> np.ndarray:
    """Return how often an epoch draws each image, by its rarest class. `present` is (images, classes).

    This is the repeat factor of Gupta et al. (LVIS), scaled to keep the epoch's length.
    """
    weights = np.ones(len(present))
    for column, weight in zip(present.T, class_weights(present.sum(0)), strict=True):
        np.maximum(weights, weight, out=weights, where=column > 0)
    return weights / weights.mean()


def announcements(card: Card, settings: Settings, metric: str, unit: str) -> list[str]:
    """Return the line that tells the user how classes are balanced, if they are."""
    counts = np.array(card.class_counts)
    if settings.balance is None or not counts.any():
        return []
    ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    common, rare = ranked[0], ranked[-1]
    return [
        f"balance  {card.classes[common]} has {counts[common]:,} {unit} and {card.classes[rare]} {counts[rare]:,}, so "
        f"rare classes {_WAYS[settings.balance]} (--balance none turns this off); {metric} picks the best model"
    ]

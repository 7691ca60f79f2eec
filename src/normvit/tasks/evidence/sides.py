"""Finds two classes that keep to their own sides of an image, such as a left and a right lung."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, ndtr

from normvit.tasks.evidence.comparison import LEAST_IMAGES, SIGNIFICANCE
from normvit.tasks.evidence.probe import Finding

# The share of cases in which the two must be in one order.
_IN_ORDER = 0.9
# Positions that differ by less than this share of the image are in no order.
_MARGIN = 0.02


def keep_sides(places: np.ndarray, names: Sequence[str], relation: str) -> Finding:
    """Test whether one class nearly always lies before another along an axis.

    Args:
        places: Each class's mean position in each image, from 0 to 1, as images by classes. NaN where it is absent.
        names: The classes' names.
        relation: The words for a lower position, such as "left of".
    """
    common = np.flatnonzero(np.isfinite(places).sum(0) >= LEAST_IMAGES).tolist()
    pairs = list(itertools.permutations(common, 2))
    for first, second in pairs:
        share, p_value = _order(places[:, first] + _MARGIN, places[:, second])
        if share >= _IN_ORDER and p_value < SIGNIFICANCE / len(pairs):
            return Finding(True, f"{names[first]} is {relation} {names[second]} in {share:.0%} of cases")
    return Finding(False, f"no class keeps {relation} another")


def _order(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return how often `first` is the lower, and the chance of that under no order."""
    first_in, second_in = np.isfinite(first), np.isfinite(second)
    together = first_in & second_in
    if 2 * together.sum() >= min(first_in.sum(), second_in.sum()):
        # A sign test within images, since the two may move about together.
        count, lower = int(together.sum()), int((first[together] < second[together]).sum())
        return lower / count, float(bdtr(count - lower, count, 0.5))
    # Mann and Whitney's test across images.
    lower_than = first[first_in, None] < second[second_in]
    error = np.sqrt((sum(lower_than.shape) + 1) / (12 * lower_than.size))
    return float(lower_than.mean()), float(ndtr((0.5 - lower_than.mean()) / error))

"""Processes an image a few rows at a time, to keep temporary arrays small."""

import math
from collections.abc import Callable

import numpy as np

_PIXELS_AT_ONCE = 1 << 20


def strips(array: np.ndarray) -> list[slice]:
    """Return one or more slices that cut the rows of an array in (H, W, ...) into about a megapixel each."""
    step = max(1, _PIXELS_AT_ONCE // max(math.prod(array.shape[1:2]), 1))
    return [slice(top, min(top + step, len(array))) for top in range(0, max(len(array), 1), step)]


def mapped(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """Apply a per-pixel function to an array, one strip at a time."""
    first, *others = strips(array)
    start = function(array[first])
    if not others:
        return start
    whole = np.empty((len(array), *start.shape[1:]), start.dtype)
    whole[first] = start
    for rows in others:
        whole[rows] = function(array[rows])
    return whole


def pixel_counts(mask: np.ndarray, classes: int) -> np.ndarray:
    """Return how many pixels of a mask have each class index. Negative values are left out."""
    parts = (mask[rows] for rows in strips(mask))
    return np.sum([np.bincount(part[part >= 0], minlength=classes) for part in parts], axis=0)

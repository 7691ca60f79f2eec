"""Works through an image a few rows at a time, so that wide number types are never held for the whole of it."""

import math
from collections.abc import Callable

import numpy as np

_PIXELS_AT_ONCE = 1 << 20


def strips(array: np.ndarray) -> list[slice]:
    """Of the rows of an array in (H, W, ...). There is at least one."""
    step = max(1, _PIXELS_AT_ONCE // max(math.prod(array.shape[1:2]), 1))
    return [slice(top, min(top + step, len(array))) for top in range(0, max(len(array), 1), step)]


def mapped(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """`function(array)`, for one that takes each pixel by itself."""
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
    """Of each value below `classes`. Negative values are left out."""
    parts = (mask[rows] for rows in strips(mask))
    return np.sum([np.bincount(part[part >= 0], minlength=classes) for part in parts], axis=0)

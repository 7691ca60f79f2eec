"""Finds each pixel's class at the image's own size, without holding all the enlarged logits at once."""

from collections.abc import Callable

import numpy as np

from normvit_runtime import tiles
from normvit_runtime.masks import bilinear

# How many logits are enlarged at once. All of 150 classes over a phone's photo would take 7 GB.
_MOST_VALUES = 1 << 21
# A wider image is blended in strips, and the tiles that two strips share are run twice.
_TILES_A_STRIP = 12


def winners(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Enlarge logits in (height, width, classes) to an image's width and height, and return each pixel's class."""
    (width, height), logits = size, np.ascontiguousarray(logits)
    step, found = max(1, _MOST_VALUES // (width * logits.shape[2])), np.empty((height, width), np.int16)
    for rows in (slice(top, top + step) for top in range(0, height, step)):
        found[rows] = bilinear.resized(logits, (height, width), rows).argmax(2)
    return found


def blended_winners(logits_of: Callable[[tiles.Box], np.ndarray], size: tuple[int, int], tile: int) -> np.ndarray:
    """Blend the logits of an image's overlapping tiles, one row of tiles at a time, and return each pixel's class.

    `logits_of` gives a tile's logits in (height, width, classes), at any size.
    """
    width, height = size
    rows, columns = tiles.spans(height, tile), tiles.spans(width, tile)
    next_tops, found = [*(top for top, _ in rows[1:]), height], np.empty((height, width), np.int16)
    for left in range(0, width, _TILES_A_STRIP * tile):
        right, band = min(left + _TILES_A_STRIP * tile, width), None
        for (top, bottom), next_top in zip(rows, next_tops, strict=True):
            for start, end in (span for span in columns if span[0] < right and span[1] > left):
                logits = _faded(logits_of((start, top, end, bottom)), (bottom - top, end - start))
                band = np.zeros((len(logits), right - left, logits.shape[2]), np.float32) if band is None else band
                first, last = max(start, left), min(end, right)
                band[:, first - left : last - left] += logits[:, first - start : last - start]
            assert band is not None
            done = next_top - top
            # A pixel's weights need not add up to one, as they are the same for all its classes.
            found[top:next_top, left:right] = band[:done].argmax(2)
            band = np.pad(band[done:], ((0, done), (0, 0), (0, 0)))
    return found


def _faded(logits: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Enlarge a tile's logits, and weight them by the distance from its edges, where the model sees the least."""
    rows, columns = (np.arange(1, side + 1, dtype=np.float32) for side in shape)
    weights = np.outer(np.minimum(rows, rows[::-1]), np.minimum(columns, columns[::-1]))
    return bilinear.resized(logits, shape) * weights[..., None]

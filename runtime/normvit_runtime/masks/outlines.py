"""Traces masks into the polygons that labelling tools use."""

from typing import Any, NamedTuple

import numpy as np
from contourpy import FillType, contour_generator

# How far a polygon may stray from its mask, in pixels. Fewer points are easier to correct.
_TOLERANCE = 0.7


class Outline(NamedTuple):
    """One object's class index, box and polygons."""

    label: int
    # x1, y1, x2, y2 in pixels.
    box: list[float]
    # (points, 2) for each part. Without any, it is only a box.
    polygons: list[np.ndarray]


def traced(mask: np.ndarray) -> list[np.ndarray]:
    """Return a polygon around each connected region of a boolean mask. Holes are left out."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not rows.size:
        return []
    patch = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1).astype(float)
    regions: Any = contour_generator(z=patch, fill_type=FillType.OuterOffset).filled(0.5, 2)
    # The patch has a border of one pixel, and a pixel's centre lies half a pixel in from its corner.
    corner = np.array([columns[0], rows[0]]) - 0.5
    return [_simplified(own[: ends[1]]) + corner for own, ends in zip(*regions, strict=True)]


def _simplified(ring: np.ndarray) -> np.ndarray:
    """Drop needless points from a closed polygon, by the Douglas-Peucker method."""
    middle, last = len(ring) // 2, len(ring) - 1
    kept, pending = {0, middle}, [(0, middle), (middle, last)]
    while pending:
        start, end = pending.pop()
        (dx, dy), between = ring[end] - ring[start], ring[start : end + 1] - ring[start]
        distances = np.abs(dx * between[:, 1] - dy * between[:, 0])
        if distances.max() > _TOLERANCE * np.hypot(dx, dy):
            kept.add(furthest := start + int(distances.argmax()))
            pending += [(start, furthest), (furthest, end)]
    return ring[sorted(kept)] if len(kept) > 3 else ring[:-1]

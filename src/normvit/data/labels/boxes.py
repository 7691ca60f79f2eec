"""Boxes as x1, y1, x2, y2 in pixels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

Box = tuple[float, float, float, float]
# A share of the image's side. Labelling tools let a box run over the edge by less.
_OVERRUN = 0.1


class OverrunLimit(NamedTuple):
    """The share and count of boxes far outside their image at which a data set is refused, and what to say then."""

    share: float
    boxes: int
    advice: str


OVERRUN_LIMIT = OverrunLimit(0.5, 10, "They may be for another image size, or mix up corners with sizes. Export again.")


def overruns(box: Box, size: tuple[int, int]) -> bool:
    """Return whether a box reaches far outside an image of this size."""
    (x1, y1, x2, y2), (width, height) = box, size
    return max(-x1, x2 - width) > _OVERRUN * width or max(-y1, y2 - height) > _OVERRUN * height


def clipped(box: Box, size: tuple[int, int] | None, changes: Counter[str]) -> Box | None:
    """Return the box clipped to its image, or None if no area is left. Each change is counted in `changes`."""
    (x1, y1, x2, y2), (right, bottom) = box, size or (math.inf, math.inf)
    if x2 <= x1 or y2 <= y1:
        changes["boxes have no width or height and are dropped"] += 1
        return None
    if x1 >= right or y1 >= bottom or x2 <= 0 or y2 <= 0:
        changes["boxes are out of range, wholly outside their image, and are dropped"] += 1
        return None
    if min(x1, y1) < -1 or x2 > right + 1 or y2 > bottom + 1:
        changes["boxes reach out of range and are clipped to their image"] += 1
    return max(x1, 0), max(y1, 0), min(x2, right), min(y2, bottom)


def bounding_box(polygons: Iterable[Sequence[float]]) -> Box:
    """Return the smallest box that holds these polygons, each given as x, y, x, y and so on."""
    points = np.concatenate(list(polygons)).reshape(-1, 2)
    (x1, y1), (x2, y2) = points.min(0).tolist(), points.max(0).tolist()
    return x1, y1, x2, y2


def rotated(box: Box, degrees: float) -> Box:
    """Return the smallest upright box that holds this box once it is rotated about its centre."""
    (x1, y1, x2, y2), cos, sin = box, abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    dx, dy = ((x2 - x1) * (cos - 1) + (y2 - y1) * sin) / 2, ((y2 - y1) * (cos - 1) + (x2 - x1) * sin) / 2
    return (x1 - dx, y1 - dy, x2 + dx, y2 + dy) if degrees else box


def number(text: object) -> float:
    """Parse a finite number, written with a decimal point or comma. Raises ValueError."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e9:
        raise ValueError(f"{str(text)[:40]!r} is not a number")
    return value


def fit_only_as_corners(boxes: Iterable[tuple[Sequence[float], tuple[int, int] | None]]) -> int:
    """Count the boxes that leave their image as x, y, width, height. Returns 0 unless all fit as x1, y1, x2, y2."""
    outside = 0
    for (x, y, third, fourth), size in boxes:
        right, bottom = size or (math.inf, math.inf)
        if not (x <= third <= right + 1 and y <= fourth <= bottom + 1):
            return 0
        outside += x + third > right + 1 or y + fourth > bottom + 1
    return outside

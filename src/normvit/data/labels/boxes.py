"""Boxes as x1, y1, x2, y2 in pixels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

Box = tuple[float, float, float, float]
# Of the image's side. Labelling tools let a box run over the edge by less.
_FAR = 0.1


class Misreading(NamedTuple):
    """The share and number of boxes far out of range from which a set's coordinates must mean something else."""

    share: float
    least: int
    cause: str


OTHER_FRAME = Misreading(
    0.5, 10, "They may be for images of another size, or mix up corners with width and height. Export them again."
)


def is_far_out(box: Box, size: tuple[int, int]) -> bool:
    (x1, y1, x2, y2), (width, height) = box, size
    return max(-x1, x2 - width) > _FAR * width or max(-y1, y2 - height) > _FAR * height


def clipped(box: Box, size: tuple[int, int] | None, oddities: Counter[str]) -> Box | None:
    """None for a box with no area in the image. What was done is counted in `oddities`."""
    (x1, y1, x2, y2), (right, bottom) = box, size or (math.inf, math.inf)
    if x2 <= x1 or y2 <= y1:
        oddities["boxes have no width or height and are dropped"] += 1
        return None
    if x1 >= right or y1 >= bottom or x2 <= 0 or y2 <= 0:
        oddities["boxes are out of range, wholly outside their image, and are dropped"] += 1
        return None
    if min(x1, y1) < -1 or x2 > right + 1 or y2 > bottom + 1:
        oddities["boxes reach out of range and are clipped to their image"] += 1
    return max(x1, 0), max(y1, 0), min(x2, right), min(y2, bottom)


def around(polygons: Iterable[Sequence[float]]) -> Box:
    points = np.concatenate(list(polygons)).reshape(-1, 2)
    (x1, y1), (x2, y2) = points.min(0).tolist(), points.max(0).tolist()
    return x1, y1, x2, y2


def number(text: object) -> float:
    """A finite coordinate, with a decimal point or comma. Raises ValueError."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e9:
        raise ValueError(f"{str(text)[:40]!r} is not a number")
    return value


def fit_only_as_corners(boxes: Iterable[tuple[Sequence[float], tuple[int, int] | None]]) -> int:
    """How many of these x, y, width, height leave their image, if every one would fit it as two corners."""
    outside = 0
    for (x, y, third, fourth), size in boxes:
        right, bottom = size or (math.inf, math.inf)
        if not (x <= third <= right + 1 and y <= fourth <= bottom + 1):
            return 0
        outside += x + third > right + 1 or y + fourth > bottom + 1
    return outside

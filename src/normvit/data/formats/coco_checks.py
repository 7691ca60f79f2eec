"""Holds a COCO file's boxes against what else it says of them: their mode, area, outline and image."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from normvit.data.labels.boxes import Box, around, fit_only_as_corners

_MOST_SAMPLED = 2000
# Fewer boxes than this may leave their image by chance.
_LEAST_OUTSIDE = 3


class Verdict(NamedTuple):
    corners: bool = False
    # The end of a sentence that starts with "the boxes".
    fault: str | None = None


class _Object(NamedTuple):
    numbers: Box
    size: tuple[int, int] | None
    area: float | None
    outline: Box | None
    mode: Any


def box_form(annotations: Sequence[tuple[dict[str, Any], tuple[int, int] | None]]) -> Verdict:
    """From each annotation and the size of its image."""
    objects = list(_sample(annotations))
    votes = [_vote(one) for one in objects]
    if objects and (
        all(str(one.mode).endswith(("0", "XYXY_ABS")) for one in objects) or 2 * votes.count("corners") > len(votes)
    ):
        return Verdict(corners=True)
    if 2 * votes.count("neither") > len(votes):
        return Verdict(fault="do not lie on their polygons, so they are not x, y, width and height from the top left")
    outside = fit_only_as_corners((one.numbers, one.size) for one in objects)
    if outside >= max(_LEAST_OUTSIDE, len(objects) / 10) and not any(one.outline for one in objects):
        return Verdict(
            fault='leave their images, and all would fit as x1, y1, x2, y2. If so, add "bbox_mode": 0 to each'
        )
    larger = sum(one.area is not None and one.area > 2 * (one.numbers[2] + 1) * (one.numbers[3] + 1) for one in objects)
    if (
        2 * larger > len(objects)
        and not any(one.outline for one in objects)
        and max(max(o.numbers) for o in objects) > 1.001
    ):
        return Verdict(fault="are far smaller than their areas, so one of the two is for another size of image")
    return Verdict()


def _sample(annotations: Sequence[tuple[dict[str, Any], tuple[int, int] | None]]) -> Iterator[_Object]:
    for entry, size in annotations[:: -(-len(annotations) // _MOST_SAMPLED) or 1]:
        # What is malformed is named when it is parsed.
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            x, y, third, fourth = map(float, entry["bbox"])
            shape, area = entry.get("segmentation") or [], entry.get("area")
            has_outline = isinstance(shape, list) and bool(shape) and isinstance(shape[0], list) and len(shape[0]) > 4
            outline = around(np.array(polygon, float).tolist() for polygon in shape) if has_outline else None
            yield _Object((x, y, third, fourth), size, float(area) if area else None, outline, entry.get("bbox_mode"))


def _vote(one: _Object) -> str:
    x, y, third, fourth = one.numbers
    if one.outline:
        as_size, as_corners = _overlap((x, y, x + third, y + fourth), one.outline), _overlap(one.numbers, one.outline)
        if max(as_size, as_corners) < 0.3 and max(one.numbers) > 1.001:
            return "neither"
        return "corners" if as_corners > max(as_size, 0.8) else "size"
    between = (third - x) * (fourth - y)
    exact = (
        one.area is not None
        and third > x
        and abs(one.area - between) <= 0.01 * between < abs(one.area - third * fourth)
    )
    return "corners" if exact else "size"


def _overlap(a: Box, b: Box) -> float:
    def area(x1: float, y1: float, x2: float, y2: float) -> float:
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / ((area(*a) + area(*b) - shared) or 1)

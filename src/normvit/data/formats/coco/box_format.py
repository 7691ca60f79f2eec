"""Checks that a COCO file's boxes are x, y, width, height, by comparing them with its areas, polygons and images."""

import contextlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from normvit.data.labels.boxes import Box, bounding_box, fit_only_as_corners

_MAX_SAMPLED = 2000
# Fewer boxes than this may leave their image by chance.
_MIN_OUTSIDE = 3


class BoxFormat(NamedTuple):
    """Whether a COCO file's boxes are x1, y1, x2, y2, or else `fault`: what is wrong, as "The boxes <fault>"."""

    corners: bool = False
    fault: str | None = None


def infer_box_format(annotations: list[dict[str, Any]], sizes: dict[str, tuple[int, int] | None]) -> BoxFormat:
    """Decide from a sample of the annotations. `sizes` has the size of each image, by its id."""
    boxes, votes = [], Counter[str]()
    for entry in annotations[:: -(-len(annotations) // _MAX_SAMPLED) or 1]:
        # The parser reports a malformed annotation later.
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            x, y, third, fourth = map(float, entry["bbox"])
            votes.update(_evidence((x, y, third, fourth), entry))
            boxes.append(((x, y, third, fourth), sizes.get(str(entry.get("image_id")))))
    half = len(boxes) / 2
    if boxes and (votes["corner mode"] == len(boxes) or votes["corners"] > half):
        return BoxFormat(corners=True)
    if votes["off polygon"] > half:
        return BoxFormat(fault="do not lie on their polygons, so they are not x, y, width and height from the top left")
    if not votes["has polygon"] and fit_only_as_corners(boxes) >= max(_MIN_OUTSIDE, len(boxes) / 10):
        return BoxFormat(fault='leave their images, and all would fit as x1, y1, x2, y2. If so, add "bbox_mode": 0')
    if not votes["has polygon"] and votes["area too large"] > half and votes["in pixels"]:
        return BoxFormat(fault="are far smaller than their areas, so one of the two is for another size of image")
    return BoxFormat()


def _evidence(bbox: Box, entry: dict[str, Any]) -> dict[str, bool]:
    """Return what an annotation's other fields say about the four numbers of its bbox."""
    (x, y, third, fourth), shape, area = bbox, entry.get("segmentation"), float(entry.get("area") or "nan")
    found = {"corner mode": str(entry.get("bbox_mode")).endswith(("0", "XYXY_ABS")), "in pixels": max(bbox) > 1.001}
    if isinstance(shape, list) and shape and isinstance(shape[0], list) and len(shape[0]) > 4:
        outline = bounding_box(np.array(polygon, float).tolist() for polygon in shape)
        as_size, as_corners = _iou((x, y, x + third, y + fourth), outline), _iou(bbox, outline)
        off = max(as_size, as_corners) < 0.3 and found["in pixels"]
        return found | {"has polygon": True, "off polygon": off, "corners": as_corners > max(as_size, 0.8)}
    between = (third - x) * (fourth - y)
    corners = third > x and abs(area - between) <= 0.01 * between < abs(area - third * fourth)
    return found | {"corners": corners, "area too large": area > 2 * (third + 1) * (fourth + 1)}


def _iou(a: Box, b: Box) -> float:
    def area(x1: float, y1: float, x2: float, y2: float) -> float:
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / ((area(*a) + area(*b) - shared) or 1)

"""Parses one entry of a COCO file's `annotations`: its box, mask and flags."""

from typing import Any

import numpy as np
from pycocotools import mask as rle

from normvit.data.labels.boxes import Box, bounding_box, number, rotated
from normvit.data.labels.object_collector import LabelledObject, is_ignored
from normvit.data.labels.objects import as_rle
from normvit_runtime.images.reader import MAX_PIXELS
from normvit_runtime.masks.run_lengths import runs_in


def parse_annotation(annotation: dict[str, Any], name: str, corners: bool) -> LabelledObject:
    """Return the annotation as an object of the class `name`. With `corners`, its bbox is x1, y1, x2, y2."""
    # CVAT keeps a box's rotation and flags under "attributes".
    fields = annotation["attributes"] | annotation if isinstance(annotation.get("attributes"), dict) else annotation
    shape = _segmentation(annotation.get("segmentation"))
    box = _box(fields, shape, corners)
    if not all(abs(value) < 1e9 for value in box):
        raise ValueError("bbox is not finite")
    return LabelledObject(name, box, shape, is_ignored(fields))


def whole_number(value: Any) -> int:
    """Return 3, 3.0 or "3" as an int. Raises ValueError for a fraction, and for what int64 cannot hold exactly."""
    if isinstance(value, int) and abs(value) < 2**63:
        return int(value)
    if not float(value).is_integer() or abs(float(value)) > 2**53:
        raise ValueError(f"{value!r} is not a whole number")
    return int(float(value))


def _box(fields: dict[str, Any], shape: Any, corners: bool) -> Box:
    """Return the object's upright box. Where bbox is missing or rotated, a mask gives it best."""
    bbox, degrees = fields.get("bbox"), number(fields.get("rotation") or 0) % 360
    if shape and (not bbox or degrees or len(bbox) == 5):
        if isinstance(shape, list):
            return bounding_box(shape)
        bbox, degrees, corners = rle.toBbox(as_rle(shape, np.empty(0), (0, 0))).tolist(), 0, False
    elif not bbox:
        raise KeyError("bbox")
    elif len(bbox) == 5:
        # Detectron2 writes a centre and degrees, and NVIDIA's ODTK a corner and radians.
        if not str(fields.get("bbox_mode")).endswith(("4", "XYWHA_ABS")):
            raise ValueError('bbox is not four numbers. If it is a centre, a size and degrees, add "bbox_mode": 4')
        x, y, width, height, degrees = map(float, bbox)
        bbox, corners = [x - width / 2, y - height / 2, width, height], False
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError("bbox is not four numbers")
    x, y, third, fourth = map(float, bbox)
    return rotated((x, y, third, fourth) if corners else (x, y, x + third, y + fourth), degrees)


def _segmentation(segmentation: Any) -> Any:
    """Return validated polygons or RLE, or None. pycocotools can crash on malformed ones."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        (height, width), counts = map(whole_number, segmentation["size"]), segmentation["counts"]
        runs = runs_in(counts) if isinstance(counts, str) else [whole_number(count) for count in counts]
        if min(height, width) < 1 or min(runs, default=-1) < 0 or not sum(runs) == height * width <= MAX_PIXELS:
            raise ValueError(f"the mask's runs do not add up to its size, {height} x {width}")
        return {"size": [height, width], "counts": counts if isinstance(counts, str) else runs}
    if not isinstance(segmentation, list):
        raise TypeError("segmentation is neither polygons nor RLE")
    # Some tools write one polygon without its outer list, or as a list of points.
    single = not isinstance(segmentation[0], list) or all(isinstance(p, list) and len(p) == 2 for p in segmentation)
    polygons = [np.array(polygon, float).ravel() for polygon in ([segmentation] if single else segmentation)]
    if any(len(polygon) % 2 or not np.isfinite(polygon).all() for polygon in polygons):
        raise ValueError("a polygon is not pairs of finite numbers")
    return [polygon.tolist() for polygon in polygons if len(polygon) >= 6] or None

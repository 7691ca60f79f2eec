"""Turns the shapes of a LabelMe file into objects."""

import base64
import io
from collections import Counter
from typing import Any

import numpy as np

from normvit.data.labels.boxes import bounding_box, number
from normvit.data.labels.object_collector import LabelledObject, class_name, is_ignored
from normvit.data.labels.objects import encode
from normvit_runtime.images.reader import StoredImage, opened
from normvit_runtime.masks.classes import BACKGROUND

IGNORE = "__ignore__"
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64)


def objects_of(
    shapes: list[Any], size: tuple[int, int] | None, for_masks: bool, changes: Counter[str]
) -> list[LabelledObject]:
    """Return an image's objects, and count in `changes` the shapes that are left out.

    Shapes of one label and group make one object, unless they are painted in their own order, `for_masks`.
    """
    parts: dict[Any, list[LabelledObject]] = {}
    for index, shape in enumerate(shapes):
        if not (name := class_name(shape["label"])):
            raise ValueError(f"shape {index + 1} has no label")
        is_object, flags = name not in (IGNORE, "_background_"), dict(shape.get("flags") or {})
        if not is_object and not for_masks:
            changes[f"shapes are labelled {name} and are no objects"] += 1
        elif part := _parse_shape(name if is_object else BACKGROUND, shape, size):
            grouped = shape.get("group_id") is not None and not for_masks and not isinstance(part.shape, dict)
            part = part._replace(crowd=name == IGNORE or is_ignored(shape) or is_ignored(flags))
            parts.setdefault((name, str(shape["group_id"])) if grouped else index, []).append(part)
        else:
            changes["shapes are points, lines or of an unknown type, and are left out"] += 1
    return [group[0] if len(group) == 1 else _merged(group) for group in parts.values()]


def _merged(parts: list[LabelledObject]) -> LabelledObject:
    polygons = [part.shape[0] if part.shape else [part.box[i] for i in (0, 1, 2, 1, 2, 3, 0, 3)] for part in parts]
    return parts[0]._replace(box=bounding_box(polygons), shape=polygons if any(part.shape for part in parts) else None)


def _parse_shape(name: str, shape: dict[str, Any], size: tuple[int, int] | None) -> LabelledObject | None:
    """Return the shape as an object, or None if it has no area."""
    kind = str(shape.get("shape_type") or "polygon").strip().lower()
    flat = [number(value) for x, y in shape["points"] for value in (x, y)]
    if kind == "rectangle":
        return LabelledObject(name, bounding_box([flat]))
    if kind == "mask" and size:
        return _paste_mask(name, base64.b64decode(shape["mask"]), int(flat[0]), int(flat[1]), size)
    if kind == "circle":
        x, y, edge_x, edge_y = flat
        ring = complex(x, y) + abs(complex(edge_x - x, edge_y - y)) * _UNIT_CIRCLE
        flat = np.stack([ring.real, ring.imag], 1).ravel().tolist()
    has_area = kind in ("polygon", "circle", "rotation", "oriented_rectangle") and len(flat) >= 6
    return LabelledObject(name, bounding_box([flat]), [flat]) if has_area else None


def _paste_mask(name: str, png: bytes, x: int, y: int, size: tuple[int, int]) -> LabelledObject | None:
    """Return the object whose mask is a PNG patch with its top left corner at x, y of an image of this size."""
    with opened(StoredImage("a shape's mask", lambda: io.BytesIO(png))) as patch:
        rows, columns = np.nonzero(np.asarray(patch.convert("L")))
    inside = (rows + y >= 0) & (rows + y < size[1]) & (columns + x >= 0) & (columns + x < size[0])
    rows, columns, mask = rows[inside] + y, columns[inside] + x, np.zeros(size[::-1], np.uint8)
    if not inside.any():
        return None
    mask[rows, columns] = 1
    return LabelledObject(name, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), encode(mask))

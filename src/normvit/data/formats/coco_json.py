"""Parses one COCO JSON file, as annotation tools export it."""

import math
import os
import pickle
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from normvit.data.formats.coco_checks import box_form
from normvit.data.labels.boxes import clipped
from normvit.data.labels.objects import Annotations
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import read_json
from normvit_runtime.files.listing import canonical
from normvit_runtime.images.reader import MAX_PIXELS
from normvit_runtime.masks.run_lengths import runs_in


@dataclass
class CocoFile:
    """Labels index `categories`, a list of (id, name)."""

    path: str
    categories: list[tuple[int, str]]
    files: list[str]
    entries: list[Annotations]
    has_masks: bool
    # What was mended or left out, and how often.
    oddities: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


def parse(path: Path) -> CocoFile:
    return from_document(read_json(path), str(path))


def from_document(document: Any, path: str) -> CocoFile:
    where = "the top level"
    try:
        images, categories = (_entries(document, key) for key in ("images", "categories"))
        annotations = _entries(document, "annotations") if document.get("annotations") is not None else []
        names: dict[int, str] = {}
        frames: dict[str, tuple[str, tuple[int, int] | None, Any]] = {}
        by_image: dict[str, list[Any]] = {}
        for index, category in enumerate(categories):
            where = f"categories[{index}]"
            key, name = _whole(category["id"]), canonical(str(category.get("name", category["id"])))
            if names.setdefault(key, name) != name:
                raise ValueError(f"the id {key} is both {names[key]!r} and {name!r}")
        for index, image in enumerate(images):
            where = f"images[{index}]"
            if _key(image["id"]) in frames:
                raise ValueError(f"the id {image['id']!r} is used twice")
            frames[_key(image["id"])], by_image[_key(image["id"])] = (_file_name(image), _size(image), image["id"]), []
        positions, oddities = {key: index for index, key in enumerate(names)}, Counter[str]()
        sizes = {key: frame[1] for key, frame in frames.items()}
        verdict = box_form([(a, sizes.get(str(a.get("image_id")))) for a in annotations])
        if verdict.corners:
            oddities["boxes are read as x1, y1, x2, y2, as their mode, areas or polygons show"] = len(annotations)
        for index, annotation in enumerate(annotations):
            where = f"annotations[{index}]"
            image_key, category_id = _key(annotation["image_id"]), _whole(annotation["category_id"])
            if image_key not in frames or category_id not in names:
                raise ValueError(
                    f"no image has the id {image_key}"
                    if category_id in names
                    else f"no category has the id {category_id}"
                )
            if found := _object(annotation, frames[image_key][1], verdict.corners, oddities):
                by_image[image_key].append((*found, positions[category_id]))
            annotations[index] = None  # Frees its polygons as we go.
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise NormvitError(f"{path} is not valid COCO JSON at {where}: {reason}.") from None
    objects = [found for group in by_image.values() for found in group]
    if objects and all(max(box) <= 1.001 for box, *_ in objects) and any(0 < x < 1 for box, *_ in objects for x in box):
        raise NormvitError(f"The boxes in {path} all lie between 0 and 1. COCO's are x, y, width and height in pixels.")
    has_masks = 2 * (shaped := sum(shape is not None for _, shape, *_ in objects)) >= len(objects) > 0
    if has_masks and shaped < len(objects):
        oddities["objects have no mask, so their box stands in"] = len(objects) - shaped
    entries = [_annotations(image_id, size, by_image[key], has_masks) for key, (_, size, image_id) in frames.items()]
    files, faults = (
        [name for name, *_ in frames.values()],
        [f"The boxes in {path} {verdict.fault}."] * bool(verdict.fault),
    )
    return CocoFile(path, list(names.items()), files, entries, has_masks, oddities, faults)


def _entries(document: Any, key: str) -> list[Any]:
    if not isinstance(document, dict):
        raise TypeError("it is not an object with images, annotations and categories")
    if not isinstance(document[key], list) or not all(isinstance(entry, dict) for entry in document[key]):
        raise TypeError(f"{key} is not a list of objects")
    return document[key]


def _whole(value: Any) -> int:
    if isinstance(value, int) and abs(value) < 2**63:
        return int(value)
    if not float(value).is_integer() or abs(float(value)) > 2**53:
        raise ValueError(f"{value!r} is not a whole number")
    return int(float(value))


def _key(value: Any) -> str:
    """Tools write one id as 1, 1.0 and "1"."""
    if not isinstance(value, int | float | str):
        raise TypeError("an id must be a number or a string")
    return str(_whole(value) if isinstance(value, float) else value)


def _file_name(image: dict[str, Any]) -> str:
    name = image.get("file_name") or image.get("filename") or image.get("path") or image.get("coco_url")
    if not isinstance(name, str) or "\0" in name:
        raise KeyError("file_name")
    os.fsencode(name)  # Raises for text that no file can be called.
    return name.strip().replace("\\", "/")


def _size(image: dict[str, Any]) -> tuple[int, int] | None:
    if not (image.get("width") and image.get("height")):
        return None
    width, height = _whole(image["width"]), _whole(image["height"])
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise ValueError(f"its size is {width} x {height}")
    return width, height


def _object(annotation: dict[str, Any], size: tuple[int, int] | None, corners: bool, oddities: Counter[str]) -> Any:
    """(box, shape, crowd), or None for an object with no area in the image."""
    shape = _shape(annotation.get("segmentation"))
    if annotation.get("bbox"):
        if not isinstance(annotation["bbox"], list) or len(annotation["bbox"]) != 4:
            raise ValueError("bbox is not four numbers")
        x, y, width, height = map(float, annotation["bbox"])
        width, height = (width - x, height - y) if corners else (width, height)
    elif isinstance(shape, dict):
        x, y, width, height = rle.toBbox(
            shape if isinstance(shape["counts"], str) else rle.frPyObjects(shape, *shape["size"])
        )
    elif shape:
        points = np.concatenate(shape).reshape(-1, 2)
        (x, y), (width, height) = points.min(0), np.ptp(points, axis=0)
    else:
        raise KeyError("bbox")
    if not all(math.isfinite(value) and abs(value) < 1e9 for value in (x, y, width, height)):
        raise ValueError("bbox is not finite")
    box = clipped((x, y, x + width, y + height), size, oddities)
    crowd = str(annotation.get("iscrowd")).lower() in ("1", "1.0", "true")
    return box and (box, shape and pickle.dumps(shape), crowd)


def _shape(segmentation: Any) -> Any:
    """Checked polygons or RLE, or None. pycocotools trusts what it is given."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        (height, width), counts = map(_whole, segmentation["size"]), segmentation["counts"]
        runs = runs_in(counts) if isinstance(counts, str) else [_whole(count) for count in counts]
        if (
            min(height, width) < 1
            or height * width > MAX_PIXELS
            or min(runs, default=-1) < 0
            or sum(runs) != height * width
        ):
            raise ValueError(f"the mask's runs do not add up to its size, {height} x {width}")
        return {"size": [height, width], "counts": counts if isinstance(counts, str) else runs}
    if not isinstance(segmentation, list):
        raise TypeError("segmentation is neither polygons nor RLE")
    nested = isinstance(segmentation[0], list)
    # Some tools write one polygon without its outer list, or as a list of points.
    single = not nested or all(isinstance(point, list) and len(point) == 2 for point in segmentation)
    polygons = [np.array(polygon, float).ravel() for polygon in ([segmentation] if single else segmentation)]
    if any(len(polygon) % 2 or not np.isfinite(polygon).all() for polygon in polygons):
        raise ValueError("a polygon is not pairs of finite numbers")
    return [polygon.tolist() for polygon in polygons if len(polygon) >= 6] or None


def _annotations(image_id: Any, size: tuple[int, int] | None, objects: list[Any], has_masks: bool) -> Annotations:
    boxes, shapes, crowd, labels = zip(*objects, strict=True) if objects else ((), (), (), ())
    arrays = np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, np.int32), np.array(crowd, bool)
    return Annotations(image_id, size, *arrays, shapes if has_masks else None)

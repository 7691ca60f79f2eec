"""Parses one COCO JSON document, as annotation tools export it."""

import os
from typing import Any, NamedTuple

from normvit.data.formats.coco.annotation import parse_annotation, whole_number
from normvit.data.formats.coco.box_format import BoxFormat, infer_box_format
from normvit.data.labels.object_collector import LabelledObject, class_name
from normvit_runtime.errors import NormvitError
from normvit_runtime.images.reader import MAX_PIXELS


class CocoImage(NamedTuple):
    """An entry of `images`, with the objects that refer to it."""

    id: Any
    file_name: str
    size: tuple[int, int] | None
    objects: list[LabelledObject]


class CocoFile(NamedTuple):
    """The contents of a COCO file. `class_ids` has the category id of each class name."""

    class_ids: dict[str, int]
    images: list[CocoImage]
    box_format: BoxFormat


def parse(document: Any, path: str) -> CocoFile:
    """Parse a loaded JSON document, emptying its annotations to save memory. `path` names it in messages."""
    where, names, images, used = "the top level", dict[int, str](), dict[str, CocoImage](), set[int]()
    try:
        entries, categories = _entries(document, "images"), _entries(document, "categories")
        annotations = _entries(document, "annotations") if document.get("annotations") is not None else []
        for index, category in enumerate(categories):
            where = f"categories[{index}]"
            key, name = whole_number(category["id"]), class_name(category.get("name", category["id"]))
            if names.setdefault(key, name) != name:
                raise ValueError(f"the id {key} is both {names[key]!r} and {name!r}")
        for index, entry in enumerate(entries):
            where = f"images[{index}]"
            if _image_key(entry["id"]) in images:
                raise ValueError(f"the id {entry['id']!r} is used twice")
            images[_image_key(entry["id"])] = _image(entry)
        box_format = infer_box_format(annotations, {key: image.size for key, image in images.items()})
        for index, annotation in enumerate(annotations):
            where = f"annotations[{index}]"
            image, key = _image_key(annotation["image_id"]), whole_number(annotation["category_id"])
            if not names.get(key):
                raise ValueError(
                    f"its category, {key}, has no name" if key in names else f"no category has the id {key}"
                )
            if image not in images:
                raise ValueError(f"no image has the id {image}")
            images[image].objects.append(parse_annotation(annotation, names[key], box_format.corners))
            used.add(key)
            annotations[index] = None
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise NormvitError(f"{path} is not valid COCO JSON at {where}: {reason}.") from None
    boxes = [one.box for image in images.values() for one in image.objects]
    if all(max(box[:2]) <= 1 and max(box) <= 1.5 for box in boxes) and any(0 < x < 1 for box in boxes for x in box):
        raise NormvitError(f"The boxes in {path} all lie between 0 and 1. COCO's are x, y, width and height in pixels.")
    class_ids: dict[str, int] = {}
    for key in sorted(names, key=lambda key: key not in used):
        # Roboflow adds a parent of all the classes, with id 0 and no objects.
        if names[key] and (key in used or key != 0 or not os.path.basename(path).startswith("_annotations")):
            class_ids.setdefault(names[key], key)
    return CocoFile(class_ids, list(images.values()), box_format)


def _entries(document: Any, key: str) -> list[Any]:
    if not isinstance(document, dict):
        raise TypeError("it is not an object with images, annotations and categories")
    if not isinstance(document[key], list) or not all(isinstance(entry, dict) for entry in document[key]):
        raise TypeError(f"{key} is not a list of objects")
    return document[key]


def _image_key(value: Any) -> str:
    """Return an image id as text, so that 1, 1.0 and "1" are the same id."""
    if not isinstance(value, int | float | str):
        raise TypeError("an id must be a number or a string")
    return str(whole_number(value) if isinstance(value, float) else value)


def _image(entry: dict[str, Any]) -> CocoImage:
    name, size = entry.get("file_name") or entry.get("filename") or entry.get("path") or entry.get("coco_url"), None
    if not isinstance(name, str) or "\0" in name:
        raise KeyError("file_name")
    os.fsencode(name)  # Raises for text that cannot be a file name.
    if entry.get("width") and entry.get("height"):
        size = whole_number(entry["width"]), whole_number(entry["height"])
        if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
            raise ValueError(f"its size is {size[0]} x {size[1]}")
    return CocoImage(entry["id"], name.strip().replace("\\", "/"), size, [])

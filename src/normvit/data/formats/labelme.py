"""LabelMe: a JSON file for each image, of shapes, or of flags for the whole image."""

import base64
import io
import re
from typing import Any, NamedTuple

import numpy as np

from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.sidecars import LABELME_SIGN, images_of, sidecars
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.boxes import around, number
from normvit.data.labels.collectors import ClassCollector, tag_dataset
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.object_collector import Labelled, ObjectCollector
from normvit.data.labels.objects import ObjectSplit, encode
from normvit.data.labels.split_names import splits_of
from normvit.data.labels.tags import TagSplit
from normvit.data.sources import ImageSource
from normvit.data.sources.embedded import Embedded
from normvit.data.sources.names import Names, parent_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import parse_json
from normvit_runtime.files.listing import canonical
from normvit_runtime.images.reader import MAX_PIXELS, StoredImage, opened
from normvit_runtime.masks.classes import BACKGROUND

MAX_BYTES = 256 << 20
_IGNORE, _BACKGROUND = "__ignore__", "_background_"
_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64)


class _Document(NamedTuple):
    image: str
    size: tuple[int, int] | None
    shapes: list[Any]
    flags: dict[str, bool]
    embeds_image: bool


def matches(scan: Scan) -> list[Match]:
    if not (files := sidecars(scan, ".json", LABELME_SIGN)):
        return []
    starts = (scan.start_of(file, 1 << 16) for file in files[:: -(-len(files) // 50)])
    # The shapes may come after the image.
    drawn = any(b'"points"' in s or b'"shapes"' not in s for s in starts) and scan.labels not in (Split, TagSplit)
    evidence = f"{len(files):,} LabelMe files, such as {files[0]}"
    flagged = not drawn and any(re.search(rb'"flags"\s*:\s*\{\s*"', scan.start_of(f, 1 << 16)) for f in files[:50])
    return [Match(evidence, Split if flagged else ObjectSplit, lambda: _read(scan, files, flagged))]


def _read(scan: Scan, files: list[str], flagged: bool) -> DataSet:
    documents, notes, faults = dict[str, _Document](), list[str](), list[str]()
    for file in files:
        path = scan.source.path(file)
        try:
            content = scan.text(file, MAX_BYTES, None if notes else notes)
            if isinstance(document := parse_json(content, path), dict) and "shapes" in document:
                documents[file] = _document(document)
        except NormvitError as error:
            faults.append(str(error))
        except (TypeError, ValueError) as error:
            faults.append(f"{path} is not valid LabelMe JSON: {error}.")
    embedding = {file for file, one in documents.items() if one.embeds_image}
    images = images_of(scan, {file: one.image for file, one in documents.items()}, notes, faults, embedding)
    source = scan.source if embedding.isdisjoint(images.values()) else Embedded(scan.source)
    if flagged:
        dataset = _from_flags(source, {image: documents[file].flags for file, image in images.items()}, scan.labels)
        dataset.notes.extend(notes)
        dataset.faults.extend(faults)
        for file in images:
            dataset.label_files.append(file)
        return with_listed_splits(dataset, scan)
    collector = ObjectCollector(source)
    collector.notes, collector.faults = notes, faults
    for file, image in images.items():
        size = documents[file].size or collector.size(image)
        try:
            collector.add(image, size, _objects(documents[file].shapes, size, collector, scan.labels is MaskSplit))
        except (KeyError, TypeError, ValueError, AttributeError, NormvitError) as error:
            reason = f"a shape has no {error}" if isinstance(error, KeyError) else error
            collector.faults.append(f"{scan.source.path(file)} is not valid LabelMe JSON: {reason}.")
    return with_listed_splits(collector.dataset("LabelMe", Names(images)), scan)


def _document(document: dict[str, Any]) -> _Document:
    width, height = (int(number(document.get(key) or 0)) for key in ("imageWidth", "imageHeight"))
    if width * height > MAX_PIXELS:
        raise ValueError(f"its size is {width} x {height}")
    flags = {canonical(str(name)): on is True for name, on in dict(document.get("flags") or {}).items()}
    size = (width, height) if min(width, height) > 0 else None
    shapes = list(document["shapes"] or ())
    return _Document(str(document.get("imagePath") or ""), size, shapes, flags, bool(document.get("imageData")))


def _from_flags(source: ImageSource, flags: dict[str, dict[str, bool]], labels: type[Split] | None) -> DataSet:
    tags = {file: [name for name, on in own.items() if on] for file, own in flags.items() if not own.get(_IGNORE)}
    by_folder, splits = splits_of({*map(parent_of, tags)}), dict[str, dict[str, list[str]]]()
    several = labels is TagSplit or any(len(own) > 1 for own in tags.values())
    for file, own in tags.items():
        if (split := by_folder[parent_of(file)]) and (own or several):
            splits.setdefault(split, {})[file] = own
    if not any(tags.values()) or not splits:
        raise NormvitError(f"The LabelMe files in {source.root} have no shape and no flag that is set.")
    if several:
        return tag_dataset(source, "LabelMe flags", splits)
    collector = ClassCollector(source)
    for split, files in splits.items():
        for file, (label,) in files.items():
            collector.add(split, file, label)
    return collector.dataset("LabelMe flags")


def _objects(
    shapes: list[Any], size: tuple[int, int] | None, collector: ObjectCollector, painted: bool
) -> list[Labelled]:
    """Shapes of one label and group are the parts of one object."""
    parts: dict[Any, list[Labelled]] = {}
    for index, shape in enumerate(shapes):
        name = canonical(str(shape["label"]))
        if name in (_IGNORE, _BACKGROUND) and not painted:
            collector.oddities[f"shapes are labelled {name} and are no objects"] += 1
        elif part := _part(BACKGROUND if name in (_IGNORE, _BACKGROUND) else name, shape, size):
            grouped = shape.get("group_id") is not None and not painted and not isinstance(part.shape, dict)
            parts.setdefault((name, str(shape["group_id"])) if grouped else index, []).append(
                part._replace(crowd=name == _IGNORE)
            )
        else:
            collector.oddities["shapes are points, lines or of an unknown type, and are left out"] += 1
    return [group[0] if len(group) == 1 else _joined(group) for group in parts.values()]


def _joined(parts: list[Labelled]) -> Labelled:
    polygons = [part.shape[0] if part.shape else [part.box[i] for i in (0, 1, 2, 1, 2, 3, 0, 3)] for part in parts]
    return Labelled(parts[0].name, around(polygons), polygons if any(part.shape for part in parts) else None)


def _part(name: str, shape: dict[str, Any], size: tuple[int, int] | None) -> Labelled | None:
    kind, flat = (
        str(shape.get("shape_type") or "polygon").strip().lower(),
        [number(value) for x, y in shape["points"] for value in (x, y)],
    )
    if kind == "rectangle":
        return Labelled(name, around([flat]))
    if kind == "mask" and size:
        return _pasted(name, base64.b64decode(shape["mask"]), int(flat[0]), int(flat[1]), size)
    if kind == "circle":
        x, y, edge_x, edge_y = flat
        ring = complex(x, y) + abs(complex(edge_x - x, edge_y - y)) * _CIRCLE
        flat = np.stack([ring.real, ring.imag], 1).ravel().tolist()
    has_area = kind in ("polygon", "circle", "rotation", "oriented_rectangle") and len(flat) >= 6
    return Labelled(name, around([flat]), [flat]) if has_area else None


def _pasted(name: str, png: bytes, x: int, y: int, size: tuple[int, int]) -> Labelled | None:
    with opened(StoredImage("a shape's mask", lambda: io.BytesIO(png))) as patch:
        rows, columns = np.nonzero(np.asarray(patch.convert("L")))
    inside = (rows + y >= 0) & (rows + y < size[1]) & (columns + x >= 0) & (columns + x < size[0])
    rows, columns, mask = rows[inside] + y, columns[inside] + x, np.zeros(size[::-1], np.uint8)
    if not inside.any():
        return None
    mask[rows, columns] = 1
    return Labelled(name, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), encode(mask))

"""Parses LabelMe's JSON files into objects, or into classes of whole images."""

import dataclasses
from typing import Any, NamedTuple

from normvit.data.discovery.scan import Scan
from normvit.data.discovery.sidecars import images_of
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.formats.labelme.shapes import IGNORE, objects_of
from normvit.data.labels.boxes import number
from normvit.data.labels.collectors import ClassCollector, tag_dataset
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.object_collector import ObjectCollector, class_name
from normvit.data.labels.split_names import splits_of
from normvit.data.labels.tags import TagSplit
from normvit.data.sources import ImageSource
from normvit.data.sources.embedded import Embedded
from normvit.data.sources.names import Names, parent_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import parse_json
from normvit_runtime.images.reader import MAX_PIXELS

MAX_BYTES = 256 << 20


class _LabelMeFile(NamedTuple):
    """The contents of one JSON file. `flags` are those that are set."""

    image: str
    size: tuple[int, int] | None
    shapes: list[Any]
    flags: list[str]
    embeds_image: bool


def read(scan: Scan, files: list[str], by_flags: bool) -> DataSet:
    """Read the files' shapes as objects or, with `by_flags`, their flags as the classes of the images."""
    collector, parsed = ObjectCollector(scan.source), dict[str, _LabelMeFile]()
    notes, faults = collector.notes, collector.faults
    for file in files:
        with collector.reading(file):
            document = parse_json(scan.text(file, MAX_BYTES, None if notes else notes), scan.source.path(file))
            if isinstance(document, dict) and "shapes" in document:
                parsed[file] = _parse(document)
    embedding = {file for file, one in parsed.items() if one.embeds_image}
    images = images_of(scan, {file: one.image for file, one in parsed.items()}, notes, faults, embedding)
    collector.source = scan.source if embedding.isdisjoint(images.values()) else Embedded(scan.source)
    if by_flags:
        found = _from_flags(
            collector.source, {image: parsed[file].flags for file, image in images.items()}, scan.labels
        )
        found = dataclasses.replace(found, notes=found.notes + notes, faults=faults, label_files=Names(images))
        return with_listed_splits(found, scan)
    for file, image in images.items():
        size = parsed[file].size or collector.size(image)
        with collector.reading(file):
            collector.add(
                image, size, objects_of(parsed[file].shapes, size, scan.labels is MaskSplit, collector.changes)
            )
    return with_listed_splits(collector.dataset("LabelMe", images), scan)


def _parse(document: dict[str, Any]) -> _LabelMeFile:
    width, height = (int(number(document.get(key) or 0)) for key in ("imageWidth", "imageHeight"))
    if width * height > MAX_PIXELS:
        raise ValueError(f"its size is {width} x {height}")
    flags = [name for key, on in dict(document.get("flags") or {}).items() if on is True and (name := class_name(key))]
    size, shapes = (width, height) if min(width, height) > 0 else None, list(document["shapes"] or ())
    return _LabelMeFile(str(document.get("imagePath") or ""), size, shapes, flags, bool(document.get("imageData")))


def _from_flags(source: ImageSource, flags: dict[str, list[str]], labels: type[Split] | None) -> DataSet:
    """Return a classification set from each image's flags, or a multi-label set if any image has several."""
    tags = {file: own for file, own in flags.items() if IGNORE not in own}
    by_folder, splits = splits_of(map(parent_of, tags)), dict[str, dict[str, list[str]]]()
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

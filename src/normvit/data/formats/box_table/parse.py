"""Reads the boxes in a table's rows, in pixels or as fractions of the image."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from normvit.data.discovery.scan import Scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.formats.box_table.columns import BoxColumns, Form, label_column
from normvit.data.formats.tables import cells
from normvit.data.formats.tables.rows import RowReader
from normvit.data.formats.tables.table import Table, spelling
from normvit.data.labels.boxes import Box, bounding_box, fit_only_as_corners, number
from normvit.data.labels.collectors import with_groups
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.object_collector import LabelledObject, ObjectCollector
from normvit_runtime.errors import NormvitError
from normvit_runtime.images.reader import MAX_PIXELS

# Labelling tools let a box run a little over the edge.
_LARGEST_FRACTION = 1.5


class _RawBox(NamedTuple):
    """A box with its four numbers as the table has them."""

    name: str
    numbers: list[float]
    crowd: bool


def read(scan: Scan, found: list[tuple[Table, BoxColumns]], notes: list[str]) -> DataSet:
    """Read these tables into one data set."""
    rows, collector = RowReader(scan), ObjectCollector(scan.source)
    images: dict[str, tuple[str, Form, list[_RawBox]]] = {}
    stated: dict[str, tuple[int, int] | None] = {}
    for table, boxes in found:
        label, earlier = label_column(scan, table, boxes), set(images)
        if label is None:
            collector.notes.append(f"{table.path} has no column of labels, so every box is of one class")
        for row in rows.read(table):
            split, _, raws = images.setdefault(row.file, (row.split, boxes.form, []))
            try:
                if split != row.split or row.file in earlier:
                    raise ValueError(f"{row.file} is in another split or table too. Keep one")
                raws += (in_row := list(_boxes(table, boxes, label, row.cells)))
                if not stated.get(row.file):
                    stated[row.file] = _stated_size(table, boxes, row.cells, in_row)
            except (ValueError, TypeError) as error:
                rows.faults.append(f"{row.where}: {error}.")
    rows.finish(found[0][0], len(images))
    sizes = {file: collector.size(file) for file in images}
    numbers = [(raw.numbers, sizes[file]) for file, (_, _, raws) in images.items() for raw in raws]
    fractions = bool(numbers) and max(max(own) for own, _ in numbers) <= _LARGEST_FRACTION
    # Boxes in pixels are for the size that the table states, which is compared with the image's later.
    sizes |= {} if fractions else {file: size for file, size in stated.items() if size}
    lists_are: Form = "size"
    if any(boxes.form == "list" for _, boxes in found):
        if fractions:
            raise NormvitError(
                f"The boxes of {found[0][0].path} are fractions. Give each number a column that names it."
            )
        lists_are = "corners" if fit_only_as_corners(numbers) > len(numbers) / 10 else "size"
        form = "x, y, width, height" if lists_are == "size" else "x1, y1, x2, y2, since only then do they fit"
        collector.notes.append(f"a box's four numbers are read as {form}")
    if fractions:
        _check_corner_or_centre(found, [own for own, _ in numbers])
    unsplit = "train" if {split for split, _, _ in images.values()} - {"all"} else "all"
    for file, (split, own, raws) in images.items():
        scale = (sizes[file] or (1, 1)) if fractions else (1, 1)
        meaning = lists_are if own == "list" else own
        objects = [LabelledObject(raw.name, _corners(raw.numbers, meaning, scale), crowd=raw.crowd) for raw in raws]
        collector.add(file, sizes[file], objects, unsplit if split == "all" else split)
    collector.notes += notes + rows.notes
    collector.faults += rows.faults
    dataset = collector.dataset("table of boxes", chain(*([table.file, *table.sidecars] for table, _ in found)))
    return with_listed_splits(with_groups(dataset, rows.groups), scan)


def _check_corner_or_centre(found: list[tuple[Table, BoxColumns]], fractions: list[list[float]]) -> None:
    """Raise if the columns x and y of boxes scaled to 0..1 could be centres, as in YOLO, and not top-left corners."""
    for table, boxes in found:
        if boxes.form == "size" and spelling(table.header[boxes.columns[0]]) == "x":
            as_corner = sum(x + width > 1.01 or y + height > 1.01 for x, y, width, height in fractions)
            as_centre = sum(x < width / 2 - 0.01 or y < height / 2 - 0.01 for x, y, width, height in fractions)
            if as_centre <= as_corner:
                raise NormvitError(
                    f"In {table.path}, x and y could be a box's centre or its corner. Head them x_center and "
                    "y_center, or xmin and ymin."
                )


def _stated_size(table: Table, boxes: BoxColumns, row: list[str], raws: list[_RawBox]) -> tuple[int, int] | None:
    """Return the image size that a row states, or None if its width and height are those of the box."""
    sides = [table.named(f"image{side} img{side} {side}") for side in ("width", "height")]
    sides_given = [row[i] for columns in sides for i in columns[:1] if i not in boxes.columns]
    if len(sides_given) < 2 or not raws or not all(cells.class_name(cell).isdecimal() for cell in sides_given):
        return None
    (width, height), (x, y, third, fourth) = (int(cells.class_name(cell)) for cell in sides_given), raws[-1].numbers
    is_own = any(abs(width - w) <= 1 and abs(height - h) <= 1 for w, h in ((third - x, fourth - y), (third, fourth)))
    return None if is_own or not 0 < width * height <= MAX_PIXELS else (width, height)


def _boxes(table: Table, columns: BoxColumns, label: int | None, row: list[str]) -> Iterator[_RawBox]:
    """Yield a row's boxes: none if it has no numbers. Raises ValueError."""
    if all(map(cells.is_missing, texts := [row[i] for i in columns.columns])):
        return
    if columns.rotation is not None and re.search("[1-9]", row[columns.rotation]):
        # Tools differ in the angle's unit and direction, and in the point that a box turns about.
        raise ValueError(
            f"the box is rotated by {table.header[columns.rotation]!r}. Give its four corners as x1, y1 to x4, y4, or "
            "rename that column if it does not turn the box"
        )
    boxes: list[Any] = [bounding_box([list(map(number, texts))]) if len(texts) == 8 else texts]
    if len(texts) == 1:
        items = cells.as_list(texts[0])
        items = texts[0].replace(",", " ").split() if items is None else items
        boxes = items if all(isinstance(item, list | tuple) for item in items) else [items]
    names = ["object"] * len(boxes) if label is None else _per_box(row[label], len(boxes))
    crowds = _per_box("" if columns.crowd is None else row[columns.crowd], len(boxes))
    for box, written, crowd in zip(boxes, names, crowds, strict=True):
        if not (name := cells.label(written, table.declared.get(label or 0, ()))) or len(box) != 4:
            raise ValueError("a box needs four numbers and a label")
        yield _RawBox(name, list(map(number, box)), bool(cells.as_bool(str(crowd))))


def _per_box(cell: str, count: int) -> list[Any]:
    """Return a value for each box, from a cell that holds a list of them or one for all."""
    if len(values := [cell] * count if (items := cells.as_list(cell)) is None else items) != count:
        raise ValueError(f"there are {count} boxes, and {len(values)} values in {cell[:40]}")
    return values


def _corners(numbers: list[float], form: Form, scale: tuple[int, int]) -> Box:
    """Convert a box to x1, y1, x2, y2 in pixels."""
    x, y, third, fourth = (value * scale[i % 2] for i, value in enumerate(numbers))
    if form == "centre":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return (x, y, third, fourth) if form == "corners" else (x, y, x + third, y + fourth)

"""Tables with a row for each box, or with each image's boxes in a list, as the Hub has them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.boxes import Box, around, fit_only_as_corners, number
from normvit.data.labels.collectors import with_groups
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.object_collector import Labelled, ObjectCollector
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.split_names import words
from normvit.data.tables import cells
from normvit.data.tables.columns import LABEL_NAMES, SUBJECT_NAMES
from normvit.data.tables.rows import Rows, group_column, split_column
from normvit.data.tables.search import find_tables
from normvit.data.tables.table import ROWS_SNIFFED, Table, named, spelling
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.images.reader import MAX_PIXELS

Form = Literal["corners", "size", "centre", "list"]
_FORMS: dict[Form, tuple[str, ...]] = {
    "corners": (
        "xmin x1 minx left xtl x0",
        "ymin y1 miny top ytl y0",
        "xmax x2 maxx right xbr",
        "ymax y2 maxy bottom ybr",
    ),
    "centre": ("xcenter centerx xcentre centrex cx xc", "ycenter centery ycentre centrey cy yc", "w width", "h height"),
    "size": ("x xmin x1 left", "y ymin y1 top", "w width", "h height"),
    "list": ("bbox bboxes box boxes",),
}
_PREFIXES = ("boundingbox", "bbox", "box", "roi", "objects")
# Labelling tools let a box run a little over the edge.
_LARGEST_FRACTION = 1.5


class BoxColumns(NamedTuple):
    form: Form
    columns: list[int]


class _Raw(NamedTuple):
    name: str
    numbers: list[float]


def matches(scan: Scan) -> list[Match]:
    tables = find_tables(scan)
    if not (found := [(table, columns) for table in tables.found if (columns := box_columns(table))]):
        return []
    table, columns = found[0]
    headings = some_of([table.header[i] or i + 1 for i in columns.columns])
    evidence = f"boxes in the columns {headings} of {table.file or table.path}"
    return [Match(evidence, ObjectSplit, lambda: _read(scan, found, tables.notes))]


def box_columns(table: Table) -> BoxColumns | None:
    # With both width and bbox_width, the first is the image's.
    bare = [
        next((s.removeprefix(p) for p in _PREFIXES if s.startswith(p) and s != p), "")
        for s in map(spelling, table.header)
    ]
    for four_corners in ("x1 y1 x2 y2 x3 y3 x4 y4", "x0 y0 x1 y1 x2 y2 x3 y3"):
        if len(turned := table.named(four_corners)) == 8:
            return BoxColumns("corners", turned)
    if len(zero_based := table.named("x0 y0 x1 y1")) == 4:
        return BoxColumns("corners", zero_based)
    for form, spellings in _FORMS.items():
        choices = [named(bare, names) + table.named(names) for names in spellings]
        if all(choices):
            return BoxColumns(form, [columns[0] for columns in choices])
    # RetinaNet's tables have no header: path, x1, y1, x2, y2, class.
    if not any(table.header) and len(table.header) == 6 and table.image_column == 0:
        head = [row[1:5] for _, row in islice(table.rows(), ROWS_SNIFFED) if any(row[1:5])]
        if all(cell.replace(".", "", 1).isdecimal() for row in head for cell in row):
            return BoxColumns("corners", [1, 2, 3, 4])
    return None


def _label_column(scan: Scan, table: Table, boxes: BoxColumns) -> int | None:
    """None for a table of one class."""
    if scan.read_options.label_column:
        return table.column(scan.read_options.label_column, "--label-column")
    inner = [heading.rpartition(".")[2] for heading in table.header]
    taken = {table.image_column, split_column(table), group_column(scan, table), *boxes.columns}
    if found := [i for i in named(inner, f"{LABEL_NAMES} {SUBJECT_NAMES} name") if i not in taken]:
        return found[0]
    head = [row for _, row in islice(table.rows(), ROWS_SNIFFED)]
    texts = [
        i
        for i, heading in enumerate(table.header)
        if i not in taken and not {"source", "id", "url"} & {*words(heading)}
        if not any(table.header) or any(row[i][:1].isalpha() and cells.truth(row[i]) is None for row in head)
    ]
    if len(texts) > 1:
        names = some_of([repr(table.header[i]) for i in texts], 8)
        raise NormvitError(f"In {table.path}, which of {names} is the label? Give --label-column.")
    return next(iter(texts), None)


def _read(scan: Scan, found: list[tuple[Table, BoxColumns]], notes: list[str]) -> DataSet:
    rows, collector = Rows(scan), ObjectCollector(scan.source)
    images: dict[str, tuple[str, Form, list[_Raw]]] = {}
    stated: dict[str, tuple[int, int] | None] = {}
    for table, boxes in found:
        label, earlier = _label_column(scan, table, boxes), set(images)
        if label is None:
            collector.notes.append(f"{table.path} has no column of labels, so every box is of one class")
        for row in rows.of(table):
            split, _, raws = images.setdefault(row.file, (row.split, boxes.form, []))
            try:
                if split != row.split or row.file in earlier:
                    raise ValueError(f"{row.file} is in another split or table too. Keep one")
                name = "object" if label is None else row.cells[label]
                raws += (in_row := list(_boxes([row.cells[i] for i in boxes.columns], name)))
                if not stated.get(row.file):
                    stated[row.file] = _stated_size(table, boxes, row.cells, in_row)
            except (ValueError, TypeError) as error:
                rows.faults.append(f"{row.where}: {error}.")
    rows.finish(found[0][0], len(images))
    sizes = {file: collector.size(file) for file in images}
    numbers = [(raw.numbers, sizes[file]) for file, (_, _, raws) in images.items() for raw in raws]
    fractions = bool(numbers) and max(max(own) for own, _ in numbers) <= _LARGEST_FRACTION
    # Boxes in pixels are for the size that the table states, which is held against the image's later.
    sizes |= {} if fractions else {file: size for file, size in stated.items() if size}
    lists_are: Form = "size"
    if any(boxes.form == "list" for _, boxes in found):
        if fractions:
            raise NormvitError(
                f"The boxes of {found[0][0].path} are fractions. Give each number a column that names it."
            )
        lists_are = "corners" if fit_only_as_corners(numbers) > len(numbers) / 10 else "size"
        form = (
            "x1, y1, x2, y2, since only so do they fit their images"
            if lists_are == "corners"
            else "x, y, width, height"
        )
        collector.notes.append(f"a box's four numbers are read as {form}")
    if fractions:
        _check_anchor(found, [own for own, _ in numbers])
    unsplit = "train" if {split for split, _, _ in images.values()} - {"all"} else "all"
    for file, (split, own, raws) in images.items():
        scale = (sizes[file] or (1, 1)) if fractions else (1, 1)
        objects = [
            Labelled(raw.name, _corners(raw.numbers, lists_are if own == "list" else own, scale)) for raw in raws
        ]
        collector.add(file, sizes[file], objects, unsplit if split == "all" else split)
    collector.notes += notes + rows.notes
    collector.faults += rows.faults
    dataset = collector.dataset("table of boxes", (table.file for table, _ in found))
    return with_listed_splits(with_groups(dataset, rows.groups), scan)


def _check_anchor(found: list[tuple[Table, BoxColumns]], fractions: list[list[float]]) -> None:
    """In fractions, a bare x and y are a centre to YOLO and a corner to others. A wrong one leaves the image."""
    for table, boxes in found:
        if boxes.form == "size" and spelling(table.header[boxes.columns[0]]) == "x":
            as_corner = sum(x + width > 1.01 or y + height > 1.01 for x, y, width, height in fractions)
            as_centre = sum(x < width / 2 - 0.01 or y < height / 2 - 0.01 for x, y, width, height in fractions)
            if as_centre <= as_corner:
                raise NormvitError(
                    f"In {table.path}, x and y could be a box's centre or its corner. Head them x_center and "
                    "y_center, or xmin and ymin."
                )


def _stated_size(table: Table, boxes: BoxColumns, row: list[str], raws: list[_Raw]) -> tuple[int, int] | None:
    """The image's size as a row gives it. Beside two corners, a width and a height may be the box's own."""
    sides = [table.named(f"image{side} img{side} {side}") for side in ("width", "height")]
    said = [row[i] for columns in sides for i in columns[:1] if i not in boxes.columns]
    if len(said) < 2 or not raws or not all(cells.class_name(cell).isdecimal() for cell in said):
        return None
    (width, height), (x, y, third, fourth) = (int(cells.class_name(cell)) for cell in said), raws[-1].numbers
    is_own = any(abs(width - w) <= 1 and abs(height - h) <= 1 for w, h in ((third - x, fourth - y), (third, fourth)))
    return None if is_own or not 0 < width * height <= MAX_PIXELS else (width, height)


def _boxes(texts: list[str], label: str) -> Iterator[_Raw]:
    """A row with no numbers is an image that shows nothing."""
    if all(map(cells.is_missing, texts)):
        return
    boxes: list[Any] = [around([list(map(number, texts))]) if len(texts) == 8 else texts]
    if len(texts) == 1:
        items = cells.listed(texts[0])
        items = texts[0].replace(",", " ").split() if items is None else items
        boxes = items if all(isinstance(item, list | tuple) for item in items) else [items]
    names = cells.listed(label)
    if len(names := [label] * len(boxes) if names is None else names) != len(boxes):
        raise ValueError(f"there are {len(boxes)} boxes and {len(names)} labels")
    for box, name in zip(boxes, names, strict=True):
        if len(box) != 4 or cells.is_missing(str(name)):
            raise ValueError("a box needs four numbers and a label")
        yield _Raw(cells.class_name(str(name)), list(map(number, box)))


def _corners(numbers: list[float], form: Form, scale: tuple[int, int]) -> Box:
    x, y, third, fourth = (value * scale[i % 2] for i, value in enumerate(numbers))
    if form == "centre":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return (x, y, third, fourth) if form == "corners" else (x, y, x + third, y + fourth)

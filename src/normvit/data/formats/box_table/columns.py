"""Finds a table's columns of box coordinates and labels."""

import re
from typing import Literal, NamedTuple

from normvit.data.discovery.scan import Scan
from normvit.data.formats.tables import cells
from normvit.data.formats.tables.rows import group_column, split_column
from normvit.data.formats.tables.table import LABEL_NAMES, SUBJECT_NAMES, Table, named, spelling
from normvit.data.labels.split_names import words
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

Form = Literal["corners", "size", "centre", "list"]
# The headings of each coordinate, in lower case and without punctuation.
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
_ROTATION = re.compile(r"(rotation|rot|angle|theta)+(deg|degrees|rad|radians)?")


class BoxColumns(NamedTuple):
    """The columns of a box's coordinates, what those mean, and any columns of rotations and crowd flags."""

    form: Form
    columns: list[int]
    rotation: int | None = None
    crowd: int | None = None


def box_columns(table: Table) -> BoxColumns | None:
    """Find the columns of box coordinates by their headings. Return None if the table has none."""
    # With both width and bbox_width, the first is the image's. So headings with a prefix are tried first.
    spelled = list(map(spelling, table.header))
    bare = [next((s.removeprefix(p) for p in _PREFIXES if s.startswith(p) and s != p), "") for s in spelled]
    inner = [spelling(heading.rpartition(".")[2]) for heading in table.header]
    rotation = next(
        (i for i, names in enumerate(zip(bare, inner, strict=True)) if any(map(_ROTATION.fullmatch, names))), None
    )
    crowd = next(iter(named(inner, "iscrowd crowd isgroupof")), None)
    for corners in ("x1 y1 x2 y2 x3 y3 x4 y4", "x0 y0 x1 y1 x2 y2 x3 y3", "x0 y0 x1 y1"):
        if len(found := table.named(corners)) == len(corners.split()):
            # Four corners already include any rotation.
            return BoxColumns("corners", found, rotation if len(found) == 4 else None, crowd)
    for form, spellings in _FORMS.items():
        choices = [named(bare, names) + table.named(names) for names in spellings]
        if all(choices):
            return BoxColumns(form, [columns[0] for columns in choices], rotation, crowd)
    # RetinaNet's tables have no header: path, x1, y1, x2, y2, class.
    if not any(table.header) and len(table.header) == 6 and table.image_column == 0:
        head = [row[1:5] for row in table.head() if any(row[1:5])]
        if all(cell.replace(".", "", 1).isdecimal() for row in head for cell in row):
            return BoxColumns("corners", [1, 2, 3, 4])
    return None


def label_column(scan: Scan, table: Table, boxes: BoxColumns) -> int | None:
    """Find the column of the boxes' classes. Return None if there is none, so that all are of one class."""
    if scan.read_options.label_column:
        return table.column(scan.read_options.label_column, "--label-column")
    inner = [heading.rpartition(".")[2] for heading in table.header]
    taken = {table.image_column, split_column(table), group_column(scan, table), *boxes.columns}
    if found := [i for i in named(inner, f"{LABEL_NAMES} {SUBJECT_NAMES} name") if i not in taken]:
        return found[0]
    head = table.head()
    texts = [
        i
        for i, heading in enumerate(table.header)
        if i not in taken and not {"source", "id", "url"} & {*words(heading)}
        if not any(table.header) or any(row[i][:1].isalpha() and cells.as_bool(row[i]) is None for row in head)
    ]
    if len(texts) > 1:
        names = some_of([repr(table.header[i]) for i in texts], 8)
        raise NormvitError(f"In {table.path}, which of {names} is the label? Give --label-column.")
    return next(iter(texts), None)

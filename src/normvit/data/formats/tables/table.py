"""The `Table` that every table file is opened as, and how its column of images is found."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import NearMiss, Scan
from normvit.data.labels.split_names import split_in
from normvit.data.sources.names import parent_of
from normvit_runtime.console import some_of
from normvit_runtime.files.listing import is_image

ROWS_SNIFFED = 60
# Column headings in lower case and without punctuation, the likeliest first.
PATH_NAMES = "path filepath imagepath imgpath relativepath filename file imagename imagefile imagefilename image img "
PATH_NAMES += "images photo picture fname imageid imgid idcode imageindex name id"
LABEL_NAMES = "label labelname classname class classlabel categoryname category labels classes target wnid synset tag "
LABEL_NAMES += "predictionstring labelid classid categoryid classindex y cls"
# These are often the label, but may be one attribute among others.
SUBJECT_NAMES = "tags genre genres categories findinglabels finding findings attributeids breed diagnosis dx species "
SUBJECT_NAMES += "disease defect defects grade level type kind finelabel"

Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    """Rows of text cells, one column of which names images."""

    # Its name in the source, and its path for messages.
    file: str
    path: str
    # Empty where a column has no heading.
    header: list[str]
    # Yields each row's line number and cells, as many as the header has. A list is written as JSON.
    rows: Callable[[], Rows]
    image_column: int
    # The folder that the images' names start from.
    beside: str
    # Whether it is a Parquet file or a folder of KEY.json files, whose order of rows means nothing.
    packed: bool = False
    # The KEY.json files that it was read from.
    sidecars: Iterable[str] = ()
    # By column, the class names that the file declares: the Hub's ClassLabel.
    declared: dict[int, Collection[str]] = field(default_factory=dict)

    @property
    def split(self) -> str | None:
        """The split that its folder or its file name mentions."""
        name = self.file if self.packed else self.file.rpartition(".")[0]
        return next(filter(None, map(split_in, [*reversed(parent_of(name).split("/")), name.rpartition("/")[2]])), None)

    def head(self, count: int = ROWS_SNIFFED) -> list[list[str]]:
        """Return the cells of the first rows."""
        return [row for _, row in islice(self.rows(), count)]

    def named(self, spellings: str) -> list[int]:
        """Return the columns, other than that of images, with one of these headings."""
        return [i for i in named(self.header, spellings) if i != self.image_column]

    def column(self, name: str, flag: str) -> int:
        """Return the column that the user named with `flag`."""
        return _column_called(self.header, name, flag, self.path)


def spelling(cell: str) -> str:
    """Return a heading in lower case, with only its letters and digits."""
    return re.sub(r"[^a-z0-9]", "", cell.lower())


def named(header: list[str], spellings: str) -> list[int]:
    """Return the columns whose heading is among the space-separated `spellings`, in the order of those."""
    spelled = list(map(spelling, header))
    return [i for name in spellings.split() for i, cell in enumerate(spelled) if cell == name]


def _column_called(header: list[str], name: str, flag: str, path: str) -> int:
    """Find a column by its heading, or by its number from 1."""
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if cell.casefold() == name.strip().casefold()]
    if not found and name.isdecimal() and 0 < int(name) <= len(header):
        return int(name) - 1
    if not found:
        raise NearMiss(f"{path} has no column {name!r} for {flag}. It has: {some_of(list(map(repr, header)), 12)}.")
    return found[0]


def image_column(scan: Scan, path: str, header: list[str], body: list[list[str]], beside: str) -> int | None:
    """Find the column of image file names, or else one of ids that are the stems of image files."""

    def mostly(columns: Iterable[int], test: Callable[[str], object]) -> list[int]:
        return [i for i in columns if 2 * sum(i < len(row) and bool(test(row[i])) for row in body) > len(body)]

    if scan.read_options.path_column:
        return _column_called(header, scan.read_options.path_column, "--path-column", path)
    likely, finder = named(header, PATH_NAMES), Finder.of(scan.inventory)
    if found := mostly([*likely, *range(len(header))], is_image) or mostly(likely, lambda c: finder.matches(c, beside)):
        return found[0]
    # Class numbers and row numbers can be stems too. But class numbers repeat, and row numbers have no heading.
    distinct = [i for i, name in enumerate(header) if name and len({tuple(r[i : i + 1]) for r in body}) == len(body)]
    if len(found := mostly(distinct, lambda cell: finder.matches(cell, beside))) > 1:
        names = " or ".join(repr(header[i]) for i in found)
        raise NearMiss(f"In {path}, the images could be named by {names}. Give --path-column.")
    return next(iter(found + likely), None)

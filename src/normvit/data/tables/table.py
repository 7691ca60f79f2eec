"""A table with a column of images, whatever file it came from."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import NearMiss, Scan
from normvit.data.labels.split_names import split_in
from normvit.data.sources.names import parent_of
from normvit_runtime.console import some_of
from normvit_runtime.files.listing import is_image

ROWS_SNIFFED = 60
# Spellings, lower case and without punctuation, likeliest first.
PATH_NAMES = "path filepath imagepath imgpath relativepath filename file imagename imagefile imagefilename image img "
PATH_NAMES += "images photo picture fname imageid imgid idcode imageindex name id"

Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    # Its name in the source, and as users are shown it.
    file: str
    path: str
    # Empty where a column has no heading.
    header: list[str]
    # Each row's line and cells, as many as the header's. A list is spelled as JSON.
    rows: Callable[[], Rows]
    image_column: int
    # The folder that the images' names start from.
    beside: str
    # Whether it is an archive's own, in which the order of rows means nothing.
    packed: bool = False

    @property
    def split(self) -> str | None:
        """The one that its folder or its name mentions."""
        name = self.file if self.packed else self.file.rpartition(".")[0]
        return next(filter(None, map(split_in, [*reversed(parent_of(name).split("/")), name.rpartition("/")[2]])), None)

    def named(self, spellings: str) -> list[int]:
        return [i for i in named(self.header, spellings) if i != self.image_column]

    def column(self, name: str, flag: str) -> int:
        return column_called(self.header, name, flag, self.path)


def spelling(cell: str) -> str:
    return re.sub(r"[^a-z0-9]", "", cell.lower())


def named(header: list[str], spellings: str) -> list[int]:
    spelled = list(map(spelling, header))
    return [i for name in spellings.split() for i, cell in enumerate(spelled) if cell == name]


def column_called(header: list[str], name: str, flag: str, path: str) -> int:
    """By its heading, or by its number from 1."""
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if cell.casefold() == name.strip().casefold()]
    if not found and name.isdecimal() and 0 < int(name) <= len(header):
        return int(name) - 1
    if not found:
        raise NearMiss(f"{path} has no column {name!r} for {flag}. It has: {some_of(list(map(repr, header)), 12)}.")
    return found[0]


def image_column(scan: Scan, path: str, header: list[str], body: list[list[str]], beside: str) -> int | None:
    """The column of file names, or else of ids that are the stems of files."""

    def mostly(columns: Iterable[int], test: Callable[[str], object]) -> list[int]:
        return [i for i in columns if 2 * sum(i < len(row) and bool(test(row[i])) for row in body) > len(body)]

    if scan.read_options.path_column:
        return column_called(header, scan.read_options.path_column, "--path-column", path)
    likely, finder = named(header, PATH_NAMES), Finder.of(scan.inventory)
    if found := mostly([*likely, *range(len(header))], is_image) or mostly(likely, lambda c: finder.matches(c, beside)):
        return found[0]
    # Class numbers and row numbers can be stems too, but the first repeat and the second have no heading.
    distinct = [i for i, name in enumerate(header) if name and len({tuple(r[i : i + 1]) for r in body}) == len(body)]
    if len(found := mostly(distinct, lambda cell: finder.matches(cell, beside))) > 1:
        names = " or ".join(repr(header[i]) for i in found)
        raise NearMiss(f"In {path}, the images could be named by {names}. Give --path-column.")
    return next(iter(found + likely), None)

"""Opens CSV, TSV and text tables as spreadsheets save them."""

import contextlib
import csv
import re
from collections.abc import Iterator
from itertools import islice

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import Scan
from normvit.data.formats.tables.table import PATH_NAMES, ROWS_SNIFFED, Rows, Table, image_column, named
from normvit.data.sources.names import parent_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image

MAX_BYTES = 512 << 20
_DELIMITERS = ",;\t| "

# The first rows of a file, with their line numbers.
Head = list[tuple[int, list[str]]]


def open_csv(scan: Scan, file: str, notes: list[str]) -> Table | None:
    """Open a delimited text file. Return None unless it has a column of images and another column."""
    path = scan.source.path(file)
    if scan.first_bytes(file, 4).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise NormvitError(f"{path} is a workbook. Save it as CSV UTF-8.")
    text = scan.text(file, MAX_BYTES, notes)
    stated = re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE)
    heads = {}
    for delimiter in stated[1] if stated and stated[1] in _DELIMITERS else _DELIMITERS:
        with contextlib.suppress(NormvitError):
            rows = islice(_records(path, text[:500_000], delimiter), ROWS_SNIFFED)
            heads[delimiter] = [(line, cells) for line, cells in rows if len(cells) > 1]
    if not (layout := _layout_from_header(scan, heads) or _layout_from_rows(scan, file, heads)):
        return None
    delimiter, header, first_line = layout
    body = [cells for line, cells in heads[delimiter] if line >= first_line]
    column = image_column(scan, path, header, body, parent_of(file))
    if column is None:
        return None
    return Table(
        file, path, header, lambda: _rows(path, text, delimiter, header, first_line, column), column, parent_of(file)
    )


def _layout_from_header(scan: Scan, heads: dict[str, Head]) -> tuple[str, list[str], int] | None:
    """Find the delimiter, the header and the first data line, from a heading such as `path`."""
    found: list[tuple[str, list[str], int]] = []
    for delimiter, head in heads.items():
        for at, (line, cells) in enumerate(head):
            # In a table of ids, a label such as photo makes a row look like a header.
            if any(map(is_image, cells)) or (found and any(map(Finder.of(scan.inventory).matches, cells[:8]))):
                break
            below = [row for _, row in head[at + 1 : at + 6]]
            # A title such as "Image labels" splits at its space into what looks like a header.
            plausible = delimiter != " " or any(map(is_image, next(iter(below), ())))
            if plausible and (named(cells, PATH_NAMES) or scan.read_options.path_column in cells):
                found.append((delimiter, cells, line + 1))
        if found:
            return found[-1] if all(map(_is_heading, found[-1][1])) else found[0]
    return None


def _is_heading(cell: str) -> bool:
    return not re.fullmatch(r"[\d.,-]+", cell)


def _layout_from_rows(scan: Scan, file: str, heads: dict[str, Head]) -> tuple[str, list[str], int] | None:
    """Find the delimiter, the header and the first data line, from the rows that name images."""
    bodies = {d: [row for row in head if any(map(is_image, row[1]))] for d, head in heads.items()}
    if not any(bodies.values()) and not file.lower().endswith(".txt"):
        finder = Finder.of(scan.inventory)
        bodies = {d: [row for row in head if any(map(finder.matches, row[1][:8]))] for d, head in heads.items()}
    # File names may hold spaces, so a space is the delimiter only if no other one works.
    delimiter = max(bodies, key=lambda d: (bool(bodies[d]) and d != " ", len(bodies[d])), default="")
    if not (body := bodies.get(delimiter)):
        return None
    first_line, width = body[0][0], max(len(cells) for _, cells in body)
    above = [(line, cells) for line, cells in heads[delimiter] if line < first_line and len(cells) >= width]
    if headers := [(line, cells) for line, cells in above if all(map(_is_heading, cells))] or above:
        return delimiter, headers[-1][1], headers[-1][0] + 1
    return delimiter, [""] * width, first_line


def _rows(path: str, text: str, delimiter: str, header: list[str], first_line: int, column: int) -> Rows:
    """Yield the data rows, padded to the header's width, without comments or repeats of the header."""
    for line, cells in _records(path, text, delimiter):
        if line < first_line or cells == header:
            continue
        if len(cells) > len(header):
            raise NormvitError(
                f"{path}, line {line}, has {len(cells)} cells where {len(header)} are expected. "
                "Quote any cell that holds the separator."
            )
        alone = len(cells) == 1
        cells += [""] * (len(header) - len(cells))
        if "\n" in cells[column] or "\0" in cells[column]:
            raise NormvitError(f"{path}, line {line}: a cell holds a line break or NUL. Look for a stray quote.")
        is_remark = cells[0].startswith(("#", "```")) or (alone and " " in cells[0])
        if is_image(cells[column]) or not is_remark:
            yield line, cells


def _records(path: str, text: str, delimiter: str) -> Rows:
    """Yield each row that is not blank, trimmed, with its line number."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            # Excel keeps leading zeros when a cell is written as ="007".
            cells = [
                cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell for cell in map(str.strip, cells)
            ]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise NormvitError(f"{path}, line {reader.line_num}: {error}. Look for a stray quote.") from None


def _lines(text: str) -> Iterator[str]:
    """Yield the lines one by one. StringIO would copy the whole text, at four bytes a character."""
    return (match[0] for match in re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text))

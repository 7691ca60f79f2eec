"""Parses a table of path and label, as spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from normvit.console import some_of
from normvit.data.dataset import SPLIT_NAMES
from normvit.data.files import canonical, is_image
from normvit.errors import NormvitError

_DELIMITERS = ",;\t| "
_ROWS_SNIFFED = 60
# Spellings, lower case and without punctuation, likeliest first.
_PATH = "path filepath imagepath imgpath relativepath filename file imagename imagefile imagefilename image img images "
_PATH += "photo picture fname imageid imgid name id"
_LABEL = "label labelname classname class classlabel categoryname category labels classes target wnid synset tag "
_LABEL += "predictionstring labelid classid categoryid classindex y"


class NotALabelTable(NormvitError):
    """The file may be some other table that happens to lie beside the images."""


class Row(NamedTuple):
    line: int
    path: str
    label: str
    split: str | None


@dataclass(frozen=True)
class Table:
    file: Path
    text: str
    delimiter: str
    header: list[str]
    first_line: int
    width: int
    path: int
    label: int
    split: int | None
    # Other columns whose names also say "label".
    rivals: tuple[int, ...] = ()

    def rows(self) -> Iterator[Row]:
        agreed: dict[tuple[int, str], str] = {}
        for line, cells in _records(self.file, self.text, self.delimiter):
            if line < self.first_line or cells == self.header:
                continue
            if len(cells) > self.width:
                raise NormvitError(
                    f"{self.file}, line {line}, has {len(cells)} cells where {self.width} are expected. "
                    "Quote any cell that holds the separator."
                )
            cells += [""] * (self.width - len(cells))
            path, label = cells[self.path].replace("\\", "/"), canonical(cells[self.label])
            if "\n" in path + label or "\0" in path + label:
                raise NormvitError(f"{self.file}, line {line}: a cell runs over several lines. Look for a stray quote.")
            if not is_image(path) and (
                path.startswith("#") or not (path or label) or (path and not label and " " in path)
            ):
                continue  # A comment, or a note under the table.
            if self.header and _spelling(self.header[self.label]) == "predictionstring":
                label = label.partition(" ")[0]  # ImageNet's table has the boxes after the class.
            for rival in self.rivals:
                if agreed.setdefault((rival, label), cells[rival]) != cells[rival]:
                    raise NormvitError(
                        f"{self.file} has two label columns that disagree, {self.header[self.label]!r} and "
                        f"{self.header[rival]!r} (line {line}). Rename the one that is not the label."
                    )
            yield Row(line, path, label, self._split(line, cells))

    def _split(self, line: int, cells: list[str]) -> str | None:
        if self.split is None:
            return None
        value, names = cells[self.split].lower(), SPLIT_NAMES
        if self.header and _spelling(self.header[self.split]).startswith("isval"):
            names = {"true": "val", "1": "val", "false": "train", "0": "train"}
        if value not in names:
            raise NormvitError(f"{self.file}, line {line}: the split is {cells[self.split]!r}. Use train, val or test.")
        return names[value]


def parse(file: Path, text: str) -> Table:
    stated = re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE)
    heads = {}
    for delimiter in stated[1] if stated and stated[1] in _DELIMITERS else _DELIMITERS:
        try:
            heads[delimiter] = list(islice(_records(file, text[:500_000], delimiter), _ROWS_SNIFFED))
        except NormvitError:
            continue
    for delimiter, head in heads.items():
        for line, cells in head:
            if any(map(is_image, cells)) and len(cells) > 1:
                break
            if table := _from_header(file, text, delimiter, line, cells, [row for at, row in head if at > line]):
                return table
    by_images = {
        delimiter: [r for r in head if len(r[1]) > 1 and any(map(is_image, r[1]))] for delimiter, head in heads.items()
    }
    # A space splits names too, so it counts only where nothing else does.
    delimiter = max(by_images, key=lambda d: (bool(by_images[d]) and d != " ", len(by_images[d])), default="")
    if not by_images.get(delimiter):
        raise NotALabelTable(f"{file} has no column of image paths and labels. Head them path and label.")
    return _from_content(file, text, delimiter, heads[delimiter], by_images[delimiter])


def _records(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, trimmed, with its line number."""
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
        raise NormvitError(f"{file}, line {reader.line_num}: {error}. Look for a stray quote.") from None


def _lines(text: str) -> Iterator[str]:
    """Lazily, since StringIO would copy the text at four bytes a character."""
    return (match[0] for match in re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text))


def _spelling(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def _named(header: list[str], spellings: str) -> list[int]:
    return [i for name in spellings.split() for i, cell in enumerate(header) if _spelling(cell) == name]


def _from_header(
    file: Path, text: str, delimiter: str, line: int, header: list[str], body: list[list[str]]
) -> Table | None:
    def mostly(column: int, test: Callable[[str], bool]) -> bool:
        return 2 * sum(column < len(row) and test(row[column]) for row in body) > len(body)

    paths = [i for i in [*_named(header, _PATH), *range(len(header))] if mostly(i, is_image)] or _named(header, _PATH)
    labels = [i for i in _named(header, _LABEL) if paths and i != paths[0]]
    # A title such as "Image labels" splits at its space into what looks like a header.
    if not labels or (delimiter == " " and not mostly(paths[0], is_image)):
        return None
    splits = _named(header, "split isvalid isval")
    splits += [i for i in range(len(header)) if i not in labels and mostly(i, _is_split)]
    # A column called label is the label, whatever else there is.
    rivals = tuple(_named(header, "label")[1:] if _named(header, "label") else labels[1:])
    return Table(
        file, text, delimiter, header, line + 1, len(header), paths[0], labels[0], next(iter(splits), None), rivals
    )


def _is_split(cell: str) -> bool:
    return cell.lower() in SPLIT_NAMES


def _from_content(
    file: Path, text: str, delimiter: str, head: list[tuple[int, list[str]]], body: list[tuple[int, list[str]]]
) -> Table:
    """With no header that we know, the columns must speak for themselves."""
    first_line, first = body[0]
    path, width = next(i for i, cell in enumerate(first) if is_image(cell)), max(len(row) for _, row in body)
    columns = {i: [row[i] if i < len(row) else "" for _, row in body] for i in range(width) if i != path}
    split = next((i for i, cells in columns.items() if all(map(_is_split, cells)) and len(columns) > 1), None)
    others = [i for i, cells in columns.items() if i != split and any(cells)]
    if len(others) == 1 and all(map(_is_split, columns[others[0]])):
        raise NotALabelTable(f"{file} gives splits, and no labels. Add a column headed label.")
    header = next((cells for line, cells in reversed(head) if line < first_line and len(cells) == width), [])
    if len(others) > 1:
        # pandas writes its row numbers as a column with no name.
        others = [i for i in others if not header or header[i]]
    if len(others) != 1:
        names = some_of([repr(cell) for cell in header or first], 8)
        raise NotALabelTable(f"In {file}, which of {names} is the label? Head the columns path and label.")
    return Table(file, text, delimiter, header, first_line, width, path, others[0], split)

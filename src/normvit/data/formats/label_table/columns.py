"""Finds the column, or the one-hot columns, that hold a table's labels."""

import re
from typing import NamedTuple

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import NearMiss, Scan
from normvit.data.formats.tables import cells
from normvit.data.formats.tables.rows import group_column, split_column
from normvit.data.formats.tables.table import LABEL_NAMES, SUBJECT_NAMES, Table, spelling
from normvit.data.labels.split_names import is_container, split_named, words
from normvit.data.sources.names import parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image

# A column with one of these words in its heading is metadata.
_METADATA = {"license", "licence", "url", "link", "author", "photographer", "owner", "copyright", "credit", "source"}
_METADATA |= {"width", "height", "filesize", "bytes", "date", "time", "timestamp", "hash", "md", "sha", "checksum"}
_METADATA |= {"caption", "text", "description", "comment", "comments", "notes", "prompt", "fold", "kfold", "unnamed"}
_METADATA |= {"latitude", "longitude", "lat", "lon", "annotator", "camera", "attribution"}
_MAX_ROWS = 200_000


class LabelColumns(NamedTuple):
    """The columns chosen as a table's labels, and how sure the choice is."""

    # One column of names, or with `one_hot` a column of yes and no for each class.
    columns: list[int]
    one_hot: bool = False
    # Whether a flag or a heading chose them. Otherwise they were the only ones left.
    certain: bool = True
    # Other columns whose headings also say label, and which must agree.
    rivals: tuple[int, ...] = ()
    # Columns that could have been labels too.
    passed_over: tuple[int, ...] = ()


def label_columns(scan: Scan, table: Table) -> LabelColumns:
    """Choose by --label-column, then by heading, then by what the columns hold. Raises NearMiss."""
    if given := scan.read_options.label_column:
        names = [given] if given in table.header else given.split(",")
        return LabelColumns([table.column(name, "--label-column") for name in names], one_hot=len(names) > 1)
    if found := table.named(LABEL_NAMES):
        head = [row[found[0]] for row in table.head()]
        if 2 * sum(map(is_image, head)) > len(head):
            return LabelColumns(found[:1], certain=False)  # Masks, most likely, which may be found by their names.
        # A column called label is the label, whatever else there is.
        return LabelColumns(found[:1], rivals=tuple(table.named("label")[1:] if table.named("label") else found[1:]))
    rows = table.head(_MAX_ROWS)
    taken = {table.image_column, split_column(table), group_column(scan, table)}
    if len(declared := [i for i in table.declared if i not in taken]) == 1:
        return LabelColumns(declared, certain=False)
    values = {i: {row[i] for row in rows} for i in range(len(table.header)) if i not in taken}
    values = {i: seen for i, seen in values.items() if any(seen) and not any(map(is_image, seen))}
    binary = [i for i, seen in values.items() if table.header[i] and _is_binary(seen)]
    others = [i for i, seen in values.items() if i not in binary and _may_be_label(table, i, seen, len(rows))]
    subjects = [i for i in table.named(SUBJECT_NAMES) if i in others or [i] == binary]
    if len(binary) > 1 and (
        _repeats_one_hot(table, binary, values[subjects[0]]) if subjects else len(binary) > len(others)
    ):
        classes = [i for i in binary if not cells.is_missing(table.header[i])]
        rest = [i for i in others + binary if i not in subjects + classes]
        return LabelColumns(classes, one_hot=True, passed_over=tuple(rest))
    left = subjects or others + [i for i in binary if _may_be_label(table, i, values[i], len(rows))]
    if not left:
        raise NearMiss(f"{table.path} lists images, and no labels. Head a column label, or give --label-column.")
    if len(left) > 1:
        listed = some_of([repr(table.header[i] or f"column {i + 1}") for i in left], 8)
        raise NearMiss(f"In {table.path}, which of {listed} is the label? Give --label-column.")
    if table.header[left[0]]:
        _check_against_folders(scan, table, rows, left[0], bool(subjects))
    return LabelColumns(left, certain=bool(subjects), passed_over=tuple(i for i in others + binary if i not in left))


def _is_binary(values: set[str]) -> bool:
    """Return whether a column holds only yes and no. CelebA writes -1 for no."""
    return values <= {"1", "-1"} or all(cells.as_bool(value) is not None or cells.is_missing(value) for value in values)


def _may_be_label(table: Table, column: int, values: set[str], rows: int) -> bool:
    # pandas writes its row numbers as a column with no heading.
    unheaded = not table.header[column] and any(table.header)
    all_different = len(values) == rows >= 10 and len(table.header) > 2
    return not (unheaded or all_different) and _METADATA.isdisjoint(words(table.header[column]))


def _repeats_one_hot(table: Table, binary: list[int], values: set[str]) -> bool:
    """Return whether a column repeats the one-hot columns, by listing their headings."""
    headings = [spelling(table.header[i]) for i in binary]
    return 2 * sum(any(heading in spelling(value) for heading in headings) for value in values) > len(values)


def _check_against_folders(scan: Scan, table: Table, rows: list[list[str]], column: int, is_subject: bool) -> None:
    """Raise if the images lie in class folders that group them differently from this column."""
    finder, seen = Finder.of(scan.inventory), set()
    for row in rows[:: -(-len(rows) // 500)]:
        for file in finder.matches(row[table.image_column], table.beside, table.split)[:1]:
            parts = [part for part in parent_of(file).split("/") if not (split_named(part) or is_container(part))]
            seen.add(("/".join(parts), row[column]))
    folders = sorted({folder for folder, _ in seen})
    # Folders such as batch_1 and batch_2 are not classes.
    batches = all(re.search(r"batch|part|shard|chunk|folder", folder.lower()) for folder in folders)
    if len(folders) < 2 or batches or table.packed or len(seen) == len(folders) == len({value for _, value in seen}):
        return
    heading = table.header[column]
    if is_subject:
        raise NormvitError(
            f"The labels could be the column {heading!r} of {table.path}, or the folders {some_of(folders, 3)}. "
            f"Give --label-column {heading}, or --format folders."
        )
    raise NearMiss(f"The column {heading!r} of {table.path} is not taken for labels. If it is, give --label-column.")

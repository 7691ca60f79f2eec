"""Resolves each row of a table to its image, its split and its group."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import Scan
from normvit.data.formats.tables import cells
from normvit.data.formats.tables.table import Table, spelling
from normvit.data.labels.split_names import SPLIT_NAMES, has_invalid_class, split_named, words
from normvit.data.sources.names import parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

# For a boolean column such as is_val: the split where it is true, and where it is false.
_FLAGS = {"isval": ("val", "train"), "istrain": ("train", "val"), "istest": ("test", "train")}
_GROUP_NAMES = "patientid patient subjectid participantid participant lesionid groupid caseid studyid personid"


class Row(NamedTuple):
    """A row with its image and split. `where` names its file and line for messages."""

    where: str
    cells: list[str]
    # The image's name in the source, or as it is written if there is no such file.
    file: str
    split: str


def split_column(table: Table) -> int | None:
    """Find the column that gives each row's split, by its heading or by its values."""
    head, found = table.head(), table.named("split")
    found += [i for i, name in enumerate(table.header) if spelling(name).startswith(tuple(_FLAGS))]
    found += [
        i
        for i, name in enumerate(table.header)
        if 2 * sum(row[i].lower() in SPLIT_NAMES for row in head) > len(head)
        and not {"label", "class"} & {*words(name)}
        and not has_invalid_class(row[i] for row in head)
    ]
    return next(iter(found), None)


def group_column(scan: Scan, table: Table) -> int | None:
    """Find the column, such as patient_id, whose images must stay on one side of a hold-out."""
    if scan.read_options.group_column:
        return table.column(scan.read_options.group_column, "--group-column")
    # Never group by the label column.
    label = scan.read_options.label_column or ""
    found = (i for i in table.named(_GROUP_NAMES) if spelling(label) not in (spelling(table.header[i]), str(i + 1)))
    return next(found, None)


class RowReader:
    """Reads the rows of tables, collecting groups, faults and notes on the way."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.finder = scan, Finder.of(scan.inventory)
        self.groups: dict[str, str] = {}
        self.faults: list[str] = []
        self.notes: list[str] = []
        self._missing: dict[str, str] = {}
        self._found = Counter[str]()

    def read(self, table: Table) -> Iterator[Row]:
        """Yield the rows that name exactly one image, and record an error message for each of the others."""
        splits, groups, named = split_column(table), group_column(self.scan, table), table.split
        if groups is not None and not self.scan.read_options.group_column:
            note = f"images that share a {table.header[groups]} are one group; --group-column names another column"
            self.notes += [note] * (note not in self.notes)
        # A missing image has no folder to name its split, so it goes with the first image that exists.
        found = (file for row in table.head() for file in self.finder.matches(row[table.image_column], table.beside))
        first = next(found, "")
        for line, row in table.rows():
            where, written = f"{table.path}, {'row' if table.packed else 'line'} {line}", row[table.image_column]
            split = named if splits is None else _parse_split(row[splits], table.header[splits], where)
            files = self.finder.matches(written, table.beside, split) if written else []
            if not written:
                self.faults.append(f"{where} has no path. Fill it in, or remove the row.")
            elif len(files) > 1:
                self.faults.append(f"{where}: {written} could be {some_of(files, 3)}. Give its folder too.")
            else:
                file = files[0] if files else written.replace("\\", "/")
                split = split or _folder_split(file if files or "/" in file else first)
                self._found[split] += bool(files)
                if not files:
                    self._missing.setdefault(file, f"{written} ({where})")
                if groups is not None and not cells.is_missing(row[groups]):
                    self.groups[file] = cells.class_name(row[groups])
                yield Row(where, row, file, split)

    def finish(self, table: Table, labelled: int) -> None:
        """Raise if no image got a label, or if most listed images or a whole split are missing from the disk."""
        missing = list(self._missing.values())
        is_split_lost = any(not count for split, count in self._found.items() if split != "test")
        if not labelled or is_split_lost or len(missing) > self._found.total():
            reason = f"many of the listed images are not under {self.scan.source.root}: {some_of(missing, 3)}."
            raise NormvitError(
                f"Cannot use {table.path}: {reason if labelled else next(iter(self.faults), 'it labels no image.')}"
            )
        if missing:
            self.notes.append(f"{len(missing):,} listed images do not exist and will be skipped: {some_of(missing, 3)}")


def _folder_split(file: str) -> str:
    return split_named(parent_of(file).partition("/")[0]) or "all"


def _parse_split(cell: str, heading: str, where: str) -> str:
    flag = next((splits for start, splits in _FLAGS.items() if spelling(heading).startswith(start)), None)
    if flag and cell and (is_set := cells.as_bool(cell)) is not None:
        return flag[not is_set]
    if split := split_named(cell):
        return split
    raise NormvitError(f"{where}: the split is {cell!r}. Use {'true or false' if flag else 'train, val or test'}.")

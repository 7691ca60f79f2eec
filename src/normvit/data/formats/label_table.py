"""Tables that give each image a class, or several."""

import dataclasses
import re
from typing import NamedTuple

from normvit.data.discovery.scan import Match, NearMiss, Scan, Strength
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.formats.box_table import box_columns
from normvit.data.formats.class_folders import class_folders_in
from normvit.data.labels.collectors import ClassCollector, in_folder_order, tag_dataset, with_groups
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.split_names import SPLIT_NAMES
from normvit.data.labels.tags import TagSplit
from normvit.data.sources.names import Names, parent_of
from normvit.data.sources.parquet import Parquet
from normvit.data.tables import cells
from normvit.data.tables.columns import LabelColumns, label_columns
from normvit.data.tables.rows import Row, Rows
from normvit.data.tables.search import find_tables
from normvit.data.tables.table import Table, spelling
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical, is_image

Chosen = list[tuple[Table, LabelColumns]]
# Grades such as 0.5 and 1.5 are classes.
_MOST_FRACTIONS = 10


class _Entry(NamedTuple):
    split: str
    tags: tuple[str, ...]


def matches(scan: Scan) -> list[Match]:
    tables, chosen = find_tables(scan), Chosen()
    misses = list(tables.misses)
    for table in tables.found:
        try:
            chosen.append((table, label_columns(scan, table)))
        except NearMiss as miss:
            misses += [] if box_columns(table) else [miss]
    # Kaggle's test table has the training table's columns without its label.
    sure = [table for table, columns in chosen if columns.certain]
    chosen = [(t, c) for t, c in chosen if c.certain or not any(_is_aside(t, c, other) for other in sure)]
    if not chosen or (misses and not sure and all(table.split == "test" for table, _ in chosen)):
        if misses:
            raise NearMiss("\n".join(map(str, misses[:3])))
        return []
    table, columns = chosen[0]
    headings = some_of([repr(table.header[i] or i + 1) for i in columns.columns], 3)
    files = some_of([table.file or table.path for table, _ in chosen], 3)
    evidence = f"the column{'s' * columns.one_hot} {headings} of {files}"
    strength = Strength.NAMES if box_columns(table) else Strength.CERTAIN if sure else Strength.LIKELY
    notes = tables.notes + [f"left out: {miss}" for miss in misses]
    if columns.passed_over:
        rest = some_of([repr(table.header[i]) for i in columns.passed_over])
        notes.append(f"the labels are {evidence}, and not {rest}; --label-column says otherwise")
    if shapes := table.named("encodedpixels rle segmentation polygon"):
        notes.append(f"the shapes in the column {table.header[shapes[0]]!r} are not read; save them as masks or COCO")
    return [Match(evidence, Split, lambda: _read(scan, chosen, notes), strength)]


def _is_aside(table: Table, columns: LabelColumns, other: Table) -> bool:
    return table.header[columns.columns[0]] in other.header or table.split in (None, other.split)


class _Labels:
    """Reads the labels of one table's rows."""

    def __init__(self, scan: Scan, table: Table, chosen: LabelColumns, values: set[str], notes: list[str]) -> None:
        self.scan, self.table, self.chosen = scan, table, chosen
        self.heading = table.header[chosen.columns[0]]
        self._agreed: dict[tuple[int, str], str] = {}
        plural = scan.labels is TagSplit or spelling(self.heading).endswith(("tags", "labels", "genres", "ids"))
        verbatim = spelling(self.heading) == "predictionstring" or scan.labels is Split
        self.separator = None if verbatim or chosen.one_hot else cells.separator_in(values, plural)
        if self.separator:
            note = f"{self.heading!r} is read as multi-label, with {self.separator!r} between the labels of a cell"
        elif not scan.labels and (cell := cells.may_be_several(values)):
            note = f"{cell!r} is read as one class. If the table is multi-label, say so with --task multilabel"
        else:
            return
        notes += [note] * (note not in notes)

    def of(self, row: Row) -> tuple[str, ...]:
        if self.chosen.one_hot:
            return tuple(canonical(self.table.header[i]) for i in self.chosen.columns if self._is_set(row, i))
        cell = canonical(row.cells[self.chosen.columns[0]])
        if "\n" in cell or "\0" in cell:
            raise NormvitError(f"{row.where}: a cell runs over several lines. Look for a stray quote.")
        if spelling(self.heading) == "predictionstring":
            cell = cell.partition(" ")[0]  # ImageNet's table has the boxes after the class.
        for rival in self.chosen.rivals:
            if self._agreed.setdefault((rival, cell), row.cells[rival]) != row.cells[rival]:
                raise NormvitError(
                    f"{row.where}: the label columns {self.heading!r} and {self.table.header[rival]!r} disagree. "
                    "Give --label-column."
                )
        # A class may really be called NA, and then its folder is too.
        if cell == parent_of(row.file).rpartition("/")[2]:
            return (cell,) if cell else ()
        return tuple(cells.tags_in(cell, self.separator))

    def _is_set(self, row: Row, column: int) -> bool:
        cell = row.cells[column]
        if (is_set := cells.truth(cell)) is None and cell != "-1":
            raise NormvitError(f"{row.where} has {cell!r} under {self.table.header[column]!r}. Use 1 or 0.")
        return bool(is_set)


def _read(scan: Scan, chosen: Chosen, notes: list[str]) -> DataSet:
    rows, entries, blank, repeats = Rows(scan), dict[str, _Entry](), dict[str, str](), 0
    values = {canonical(row[c.columns[0]]) for table, c in chosen if not c.one_hot for _, row in table.rows()}
    shared: dict[_Entry, _Entry] = {}
    for table, columns in chosen:
        labels = _Labels(scan, table, columns, values, notes)
        for row in rows.of(table):
            entry, earlier = _Entry(row.split, labels.of(row)), entries.get(row.file)
            if earlier and scan.labels is TagSplit and earlier.split == row.split:
                entry = _Entry(row.split, tuple(dict.fromkeys(earlier.tags + entry.tags)))
            elif earlier and earlier != entry:
                rows.faults.append(
                    f"{row.where} puts {row.file} in {row.split}/{'+'.join(entry.tags)}, an earlier row in "
                    f"{earlier.split}/{'+'.join(earlier.tags)}. Keep one, or give --task multilabel."
                )
                continue
            repeats += earlier == entry
            entries[row.file] = shared.setdefault(entry, entry)
            if not entry.tags:
                said = "" if columns.one_hot else row.cells[columns.columns[0]]
                blank[row.file] = f"{row.where} has no label{f' ({said!r} is a missing value)' * bool(said)}."
    several = scan.labels is TagSplit or any(len(entry.tags) > 1 for entry in shared)
    # In a one-hot table, a row of zeros says that no class is shown.
    several |= not scan.labels and chosen[0][1].one_hot and any(entries[file].split != "test" for file in blank)
    if several and scan.labels is Split:
        entries = {
            file: _Entry(split, (" + ".join(sorted(tags)),)[: len(tags)]) for file, (split, tags) in entries.items()
        }
        several = False
    hidden_test = not several or not any(entry.split == "test" and entry.tags for entry in shared)
    for file, fault in blank.items():
        if entries[file].split == "test" and hidden_test:
            del entries[file]
        elif not several:
            rows.faults.append(f"{fault} Fill it in, remove the row, or give --task multilabel if none applies.")
            del entries[file]
    rows.finish(chosen[0][0], len(entries))
    dataset = _gathered(scan, chosen, entries, several)
    if 2 * sum(map(is_image, dataset.classes)) > len(dataset.classes):
        raise NormvitError(
            f"The label column of {chosen[0][0].path} names image files, and no classes. If they are masks, give each "
            "its image's name, in a folder called masks."
        )
    dataset.notes.extend(
        notes + rows.notes + [f"{repeats:,} rows repeat an earlier one and count once"] * bool(repeats)
    )
    if sum(bool(re.fullmatch(r"-?\d*[.,]\d+", name)) for name in dataset.classes) > _MOST_FRACTIONS:
        dataset.notes.append(f"the labels look like measurements, and each is a class: {some_of(dataset.classes)}")
    dataset.faults.extend(rows.faults)
    return with_listed_splits(with_groups(dataset, rows.groups), scan)


def _gathered(scan: Scan, chosen: Chosen, entries: dict[str, _Entry], several: bool) -> DataSet:
    first, splits = chosen[0][0], {entry.split for entry in entries.values()}
    if {"all", "train"} <= splits:
        raise NormvitError(f"Some rows of {first.path} belong to a split and some do not. Add a split column.")
    renamed = {split: "train" if split == "all" and len(splits) > 1 else split for split in splits}
    names = list(dict.fromkeys(table.file.rpartition("/")[2] for table, _ in chosen))
    in_parquet = isinstance(scan.source.locate(first.beside)[0], Parquet)
    layout = "Parquet" if in_parquet else "WebDataset" if first.packed else f"label table {some_of(names)}"
    if several:
        members: dict[str, dict[str, tuple[str, ...]]] = {}
        for file, (split, tags) in entries.items():
            members.setdefault(renamed[split], {})[file] = tags
        known = [canonical(table.header[i]) for table, c in chosen if c.one_hot for i in c.columns]
        dataset = tag_dataset(scan.source, layout, members, known)
    else:
        collector = ClassCollector(scan.source)
        for file, (split, (label,)) in entries.items():
            collector.add(renamed[split], file, label)
        _add_class_folders(scan, collector, entries)
        dataset = collector.dataset(layout, by_number=first.packed)
        if first.packed:
            dataset.splits.update({n: in_folder_order(s, "-" * in_parquet) for n, s in dataset.splits.items()})
    sidecars = (f"{file.rpartition('.')[0]}.json" for file in entries if first.packed and not in_parquet)
    return dataclasses.replace(dataset, label_files=Names([*(table.file for table, _ in chosen), *sidecars]))


def _add_class_folders(scan: Scan, collector: ClassCollector, listed: dict[str, _Entry]) -> None:
    """ImageNet has class folders for one split, and a table for another."""
    for folder in () if "all" in collector.splits else scan.source.listing()[0]:
        split = SPLIT_NAMES.get(folder.strip().lower())
        if split and split not in collector.splits and not any(file.startswith(f"{folder}/") for file in listed):
            found = class_folders_in(scan.inventory, split, folder)
            for _, inner, label in found if len(found) > 1 else ():
                for name in scan.source.images(inner):
                    collector.add(split, name, label)

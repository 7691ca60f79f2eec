"""Reads label tables into a data set with one class, or several, for each image."""

import dataclasses
from collections import Counter
from itertools import chain
from typing import NamedTuple

from normvit.data.discovery.scan import Scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.formats.class_folders.parse import class_folders_in
from normvit.data.formats.label_table.columns import LabelColumns
from normvit.data.formats.label_table.row_labels import RowLabels
from normvit.data.formats.tables import cells
from normvit.data.formats.tables.measurements import refuse_measurements
from normvit.data.formats.tables.rows import RowReader
from normvit.data.formats.tables.table import Table
from normvit.data.labels.collectors import ClassCollector, in_folder_order, tag_dataset, with_groups
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.split_names import SPLIT_NAMES
from normvit.data.labels.tags import TagSplit
from normvit.data.sources.names import Names
from normvit.data.sources.parquet import Parquet
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical, is_image

Chosen = list[tuple[Table, LabelColumns]]


class _Entry(NamedTuple):
    """An image's split and classes."""

    split: str
    tags: tuple[str, ...]


def read(scan: Scan, chosen: Chosen, notes: list[str]) -> DataSet:
    """Read these tables. The result is multi-label if --task says so, or if any row has several labels."""
    (first, columns), rows = chosen[0], RowReader(scan)
    counts = Counter(canonical(row[c.columns[0]]) for table, c in chosen if not c.one_hot for _, row in table.rows())
    if not scan.labels and columns.columns[0] not in first.declared:
        values = {cells.label(cell) or "" for cell in counts} - {""}
        refuse_measurements(values, counts.total(), first.header[columns.columns[0]], first.path)
    readers = [RowLabels(scan, table, own, set(counts), notes) for table, own in chosen]
    entries, blank = _entries(scan, readers, rows)
    several = scan.labels is TagSplit or any(len(entry.tags) > 1 for entry in entries.values())
    # In a one-hot table, a row of zeros says that no class is shown.
    several |= not scan.labels and columns.one_hot and any(entries[file].split != "test" for file in blank)
    if several and scan.labels is Split:
        entries = {file: e._replace(tags=(" + ".join(sorted(e.tags)),)) for file, e in entries.items()}
        several = False
    for file, fault in () if several else blank.items():
        if entries.pop(file).split != "test":
            rows.faults.append(f"{fault} Fill it in, remove the row, or give --task multilabel if none applies.")
    rows.finish(first, len(entries))
    dataset = _dataset(scan, readers, entries, several)
    if 2 * sum(map(is_image, dataset.classes)) > len(dataset.classes):
        raise NormvitError(
            f"The label column of {first.path} names image files, and no classes. If they are masks, give each "
            "its image's name, in a folder called masks."
        )
    dataset.notes.extend(notes + rows.notes)
    dataset.faults.extend(rows.faults)
    return with_listed_splits(with_groups(dataset, rows.groups), scan)


def _entries(scan: Scan, readers: list[RowLabels], rows: RowReader) -> tuple[dict[str, _Entry], dict[str, str]]:
    """Return each image's entry, and a message for each image whose row has no label."""
    # `distinct` lets a million equal entries share one object.
    entries, blank, distinct, counts = dict[str, _Entry](), dict[str, str](), dict[_Entry, _Entry](), Counter[str]()
    for labels in readers:
        for row in rows.read(labels.table):
            entry, earlier = _Entry(row.split, labels.read(row)), entries.get(row.file)
            cell = "" if labels.chosen.one_hot else row.cells[labels.chosen.columns[0]]
            if labels.declared and not cell:
                counts["rows have the label -1, which means none, and are left out"] += 1
                continue
            if earlier and scan.labels is TagSplit and earlier.split == row.split:
                entry = _Entry(row.split, tuple(dict.fromkeys(earlier.tags + entry.tags)))
            elif earlier and earlier != entry:
                rows.faults.append(
                    f"{row.where} puts {row.file} in {row.split}/{'+'.join(entry.tags)}, an earlier row in "
                    f"{earlier.split}/{'+'.join(earlier.tags)}. Keep one, or give --task multilabel."
                )
                continue
            counts["rows repeat an earlier one and count once"] += earlier == entry
            entries[row.file] = distinct.setdefault(entry, entry)
            if not entry.tags:
                blank[row.file] = f"{row.where} has no label{f' ({cell!r} is a missing value)' * bool(cell)}."
                blank[row.file] += " If it is a class, give --task classification." * (cell in ("None", "NONE"))
    if hidden := _unlabelled_splits(set(distinct)):
        counts[f"images are left out, as {some_of(hidden)} has no labels"] = sum(
            e.split in hidden for e in entries.values()
        )
        entries = {file: entry for file, entry in entries.items() if entry.split not in hidden}
    rows.notes += [f"{count:,} {event}" for event, count in counts.items() if count]
    return entries, {file: fault for file, fault in blank.items() if file in entries and not entries[file].tags}


def _unlabelled_splits(entries: set[_Entry]) -> list[str]:
    """Return the splits whose labels are withheld: all blank, or all -1 or None where training has no such class."""
    training = "train" if any(entry.split == "train" for entry in entries) else "all"
    withheld = {(), ("-1",), ("None",), ("NONE",)} - {
        entry.tags for entry in entries if entry.split == training and entry.tags
    }
    labelled = {entry.split for entry in entries if entry.tags not in withheld}
    return sorted({entry.split for entry in entries} - labelled - {training}) if labelled else []


def _dataset(scan: Scan, readers: list[RowLabels], entries: dict[str, _Entry], several: bool) -> DataSet:
    """Build the data set from each image's split and classes: a multi-label one if `several`."""
    tables, splits = [labels.table for labels in readers], {entry.split for entry in entries.values()}
    first = tables[0]
    if {"all", "train"} <= splits:
        raise NormvitError(f"Some rows of {first.path} belong to a split and some do not. Add a split column.")
    renamed = {split: "train" if split == "all" and len(splits) > 1 else split for split in splits}
    names = list(dict.fromkeys(table.file.rpartition("/")[2] for table in tables))
    in_parquet = isinstance(scan.source.locate(first.beside)[0], Parquet)
    layout = "Parquet" if in_parquet else "WebDataset" if first.packed else f"label table {some_of(names)}"
    if several:
        members: dict[str, dict[str, tuple[str, ...]]] = {}
        for file, (split, tags) in entries.items():
            members.setdefault(renamed[split], {})[file] = tags
        known = [name for labels in readers for name in labels.one_hot_names.values()]
        dataset = tag_dataset(scan.source, layout, members, known)
    else:
        collector = ClassCollector(scan.source)
        for file, (split, (label,)) in entries.items():
            collector.add(renamed[split], file, label)
        _add_class_folders(scan, collector, entries)
        dataset = collector.dataset(layout, by_number=first.packed)
        if first.packed:
            dataset.splits.update({n: in_folder_order(s, "-" * in_parquet) for n, s in dataset.splits.items()})
    return dataclasses.replace(dataset, label_files=Names(chain(*([t.file, *t.sidecars] for t in tables))))


def _add_class_folders(scan: Scan, collector: ClassCollector, listed: dict[str, _Entry]) -> None:
    """Add the splits that have class folders and no table, as ImageNet's training split does."""
    for folder in () if "all" in collector.splits else scan.source.listing()[0]:
        split = SPLIT_NAMES.get(folder.strip().lower())
        if split and split not in collector.splits and not any(file.startswith(f"{folder}/") for file in listed):
            found = class_folders_in(scan.inventory, split, folder)
            for _, inner, label in found if len(found) > 1 else ():
                for name in scan.source.images(inner):
                    collector.add(split, name, label)

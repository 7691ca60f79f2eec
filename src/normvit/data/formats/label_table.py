"""A data set whose labels are in tables: finds the tables, and the image that each row means."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from normvit import textfile
from normvit.console import some_of
from normvit.data.dataset import SPLIT_NAMES, DataSet, Split, split_in
from normvit.data.files import canonical, is_image, listing, walk
from normvit.data.formats import tables
from normvit.data.formats.class_folders import Collector, has_class_folders, read_class_folders, split_folders
from normvit.data.formats.protocol import Match, Query
from normvit.errors import NormvitError

MAX_TABLE_BYTES = 512 << 20
SUFFIXES = (".csv", ".tsv", ".tab", ".txt")


def matches(query: Query) -> list[Match]:
    root, notes = query.source.root, list[str]()
    found, others = [], []
    for file in [root / query.file] if query.file else candidates(root):
        try:
            found.append(open_table(file, root, notes))
        except tables.NotALabelTable as error:
            if query.file:
                raise
            others.append(error)
    if not found:
        return [Match("folders of images", Split, lambda: _folders_despite(root, others))] if others else []
    notes += [f"left out: {error}" for error in others]
    return [Match(some_of([table.file.name for table in found]), Split, lambda: read_tables(root, found, notes))]


def _folders_despite(root: Path, others: list[tables.NotALabelTable]) -> DataSet:
    try:
        dataset = read_class_folders(root)
    except NormvitError:
        raise others[0] from None
    if len(dataset.classes) < 2:
        raise others[0]
    dataset.notes.extend(f"the folders give the labels, not this file: {error}" for error in others)
    return dataset


def candidates(root: Path) -> list[Path]:
    """The files in the root and in its split folders that may be label tables."""
    folders, files = listing(root)
    paths = [root / name for name in files]
    paths += [
        root / folder / name
        for folder in folders
        if folder.lower() in SPLIT_NAMES
        for name in listing(root / folder)[1]
    ]
    return [path for path in paths if _may_hold_labels(path.name.lower())]


def _may_hold_labels(name: str) -> bool:
    # Kaggle's ImageNet lists only some training images, and has class folders for them all.
    if not name.endswith(SUFFIXES) or "submission" in name or name.startswith(("loc_train", "predictions")):
        return False
    return not name.endswith(".txt") or "label" in name or split_in(name) is not None


class _Finder:
    """Finds the file that a cell means: as written, or else by the longest ending that one file under the root has."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for file in walk(self.root):
            index.setdefault(_parts(file)[-1].rpartition(".")[0], []).append(file)
        return index

    def matches(self, cell: str, beside: str, split: str | None) -> list[str]:
        direct = os.path.normpath(os.path.join(beside, cell))
        if os.path.isfile(os.path.join(self.root, direct)):
            return [direct]
        wanted = _parts(cell)
        stem = wanted[-1].rpartition(".")[0] if is_image(cell) else wanted[-1]
        ranked: dict[tuple[int, bool], list[str]] = {}
        for file in self._by_stem.get(stem, ()):
            parts = _parts(file)
            shared = len(list(takewhile(bool, map(str.__eq__, wanted[-2::-1], parts[-2::-1]))))
            # A cell that names folders must share one with the file, unless it is a path from another machine.
            foreign = cell.startswith("/") or ":" in wanted[0] or wanted[0] == ".."
            if (parts[-1] == wanted[-1] or not is_image(cell)) and (
                shared or len(wanted) == 1 or len(parts) == 1 or foreign
            ):
                ranked.setdefault((shared, any(split and split_in(part) == split for part in parts[:-1])), []).append(
                    file
                )
        return ranked[max(ranked)] if ranked else []


def _parts(path: str) -> list[str]:
    return [part for part in canonical(path).lower().split("/") if part != "."] or [""]


def open_table(file: Path, root: Path, notes: list[str]) -> tables.Table:
    content = textfile.read_bytes(file, MAX_TABLE_BYTES)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise NormvitError(f"{file} is a workbook. Save it as CSV UTF-8.")
    decoded = textfile.decode(content, file)
    if not decoded.is_unicode:
        notes.append(f"{file} is not UTF-8 and is read as {decoded.encoding}; if names look wrong, save it as UTF-8")
    return tables.parse(file, decoded.text)


def read_tables(root: Path, found: list[tables.Table], notes: list[str]) -> DataSet:
    collector, finder, faults = Collector(root), _Finder(root), []
    folders = split_folders(root, listing(root)[0])
    placed = {name: split for split, name in folders.items()}
    seen: dict[str, tuple[str, str]] = {}
    labels: dict[str, tuple[str, str]] = {}
    missing, repeats = [], 0
    for where, row, files in _located(root, found, finder):
        file = files[0] if files else row.path
        split = row.split or placed.get(file.partition("/")[0]) or "all"
        if not row.label and split == "test":
            continue
        if not (row.label and row.path):
            faults.append(f"{where} has no {'label' if row.path else 'path'}. Fill it in, or remove the row.")
        elif len(files) > 1:
            faults.append(f"{where}: {row.path} could be {some_of(files, 3)}. Give its folder too.")
        elif file in seen and seen[file] != (split, row.label):
            faults.append(
                f"{where} puts {file} in {split}/{row.label}, an earlier row in {'/'.join(seen[file])}. Keep one."
            )
        elif file in seen:
            repeats += 1
        else:
            seen[file] = labels.setdefault(f"{split}/{row.label}", (split, row.label))
            collector.add(split, [file], row.label)
            missing += [] if files else [f"{row.path} ({where})"]
    if not seen or 2 * len(missing) > len(seen):
        reason = f"most of its images are not under {root}: {some_of(missing, 3)}." if seen else "it labels no image."
        raise NormvitError(f"Cannot use {found[0].file}: {faults[0] if faults and not seen else reason}")
    if "all" in collector.splits and len(collector.splits) > 1:
        if "train" in collector.splits:
            raise NormvitError(f"Some rows of {found[0].file} belong to a split and some do not. Add a split column.")
        collector.splits["train"] = collector.splits.pop("all")
    for split, name in folders.items():
        untouched = not any(file.startswith(f"{name}/") for file in seen)
        if (
            split not in collector.splits
            and "all" not in collector.splits
            and untouched
            and has_class_folders(root / name)
        ):
            collector.add_class_folders(split, f"{name}/")
    dataset = collector.dataset(f"label table {some_of([table.file.name for table in found])}")
    dataset.notes.extend(notes)
    dataset.faults.extend(faults)
    if missing:
        dataset.notes.append(f"{len(missing):,} listed images do not exist and will be skipped: {some_of(missing, 3)}")
    if repeats:
        dataset.notes.append(f"{repeats:,} rows repeat an earlier one and count once")
    return dataset


def _located(root: Path, found: list[tables.Table], finder: _Finder) -> Iterator[tuple[str, tables.Row, list[str]]]:
    for table in found:
        beside = "" if table.file.parent == root else table.file.parent.name
        named = split_in(beside) or split_in(table.file.stem)
        for row in table.rows():
            row = row._replace(split=row.split or named)
            yield f"{table.file}, line {row.line}", row, finder.matches(row.path, beside, row.split) if row.path else []

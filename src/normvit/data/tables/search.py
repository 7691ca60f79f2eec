"""Finds a data set's tables."""

import re
from typing import NamedTuple

from normvit.data.files import is_image, join
from normvit.data.query import NearMiss, Query
from normvit.data.sidecars import LABELME_SIGN, shows
from normvit.data.sources.parquet import Parquet
from normvit.data.split_names import SPLIT_NAMES, is_container, split_in, split_named
from normvit.data.tables.csv_file import open_csv
from normvit.data.tables.records import open_json_lines, open_parquet, open_sidecars
from normvit.data.tables.table import Table
from normvit.errors import NormvitError

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson")
_TABLE_FOLDERS = ("annotations", "labels", "meta", "metadata", "csv")
# Kaggle's ImageNet lists only some training images, and has class folders for them all.
_NO_LABELS = re.compile(r"submission|^loc_train|^predictions")
_CLASS_LISTS = re.compile(r"(^|/)(classes\.|class_(dict|names)|label_?map)[^/]*$")
_LABEL_KEY = rb'"(?:cls|class|class_id|class_name|labels?|category|target|tags|objects|bbox)"\s*:'


class Tables(NamedTuple):
    found: list[Table]
    notes: list[str]
    # Why a table of images could not be read.
    misses: list[NearMiss]


def find_tables(query: Query) -> Tables:
    if find_tables not in query.inventory.findings:
        query.inventory.findings[find_tables] = _find(query)
    return query.inventory.findings[find_tables]


def _find(query: Query) -> Tables:
    tables = Tables([], [], [])
    for file in _files(query):
        notes: list[str] = []
        is_json = file.lower().endswith((".jsonl", ".ndjson"))
        expected = query.file or re.search(r"(label|metadata|train).*\.(csv|tsv|jsonl)$", file.lower())
        try:
            if table := (open_json_lines if is_json else open_csv)(query, file, notes):
                tables.found.append(table)
                tables.notes.extend(notes)
            elif expected:
                path = query.source.path(file)
                raise NearMiss(
                    f"{path} has no column of images beside labels. Head them path and label, or give --path-column."
                )
        except NearMiss as miss:
            tables.misses.append(miss)
        except NormvitError as error:
            if not is_json or expected or _names_images(query, file):
                raise
            tables.misses.append(NearMiss(str(error)))
    if not query.file and not query.reading.legacy:
        tables.found.extend(filter(None, (_packed(query, folder) for folder in query.inventory.folders)))
    return tables


def _files(query: Query) -> list[str]:
    if query.file:
        return [query.file] if query.file.lower().endswith(SUFFIXES) else []
    if query.reading.legacy:
        return _earlier_files(query)
    files = []
    for folder, contents in query.inventory.folders.items():
        if any(contents.suffixes[suffix] for suffix in SUFFIXES):
            parts = folder.split("/") if folder else []
            usual = len(parts) <= 2 and all(
                split_named(p) or is_container(p) or p.lower() in _TABLE_FOLDERS for p in parts
            )
            many = contents.suffixes[".txt"] > 20 or "label" in folder.lower()
            names = (name for name in contents.others() if _may_hold_labels(name.lower(), usual, many))
            found = (join(folder, name) for name in names)
            files += [f for f in found if not _CLASS_LISTS.search(f.lower()) or _names_images(query, f)]
    return files


def _names_images(query: Query, file: str) -> bool:
    return any(map(is_image, re.findall(r"\.\w+", query.start_of(file, 1 << 12).decode("latin-1"))))


def _earlier_files(query: Query) -> list[str]:
    """Those that a run without a stored reading can have been trained on."""
    files = []
    for file in query.inventory.ending_in(".csv", ".tsv", ".tab", ".txt", depth=1):
        folder, _, name = file.lower().rpartition("/")
        is_table = not name.endswith(".txt") or "label" in name or split_in(name)
        if is_table and folder in ("", *SPLIT_NAMES) and not _NO_LABELS.search(name):
            files.append(file)
    return files


def _may_hold_labels(name: str, in_usual_folder: bool, among_many: bool) -> bool:
    if name in ("metadata.csv", "metadata.jsonl"):
        return True
    if not in_usual_folder or not name.endswith(SUFFIXES) or _NO_LABELS.search(name):
        return False
    return not name.endswith(".txt") or (not among_many and ("label" in name or split_in(name) is not None))


def _packed(query: Query, folder: str) -> Table | None:
    storage, inner = query.source.locate(folder)
    if isinstance(storage, Parquet):
        return None if inner else open_parquet(query, folder, storage)
    contents = query.inventory.folders[folder]
    if (
        2 * contents.suffixes[".json"] <= max(contents.image_count, 2)
        or not contents.image_count
        or contents.suffixes[".cls"]
    ):
        return None
    files, given = (
        [join(folder, name) for name in contents.others() if name.endswith(".json")],
        query.reading.label_column,
    )
    sign = re.compile(re.escape(given.encode()) if given else _LABEL_KEY)
    is_labelme = shows(query, files, LABELME_SIGN)
    return open_sidecars(query, folder) if shows(query, files, sign) and not is_labelme else None

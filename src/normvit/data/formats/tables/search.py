"""Finds and opens the files of a data set that may be tables of labels."""

import re
from typing import NamedTuple

from normvit.data.discovery.scan import NearMiss, Scan, once_per_scan
from normvit.data.discovery.sidecars import LABELME_PATTERN, any_file_matches
from normvit.data.formats.tables.csv_file import open_csv
from normvit.data.formats.tables.records import open_json_lines, open_parquet, open_sidecars
from normvit.data.formats.tables.table import Table
from normvit.data.labels.split_names import is_container, split_in, split_named
from normvit.data.sources.names import join
from normvit.data.sources.parquet import Parquet
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson")
_TABLE_FOLDERS = ("annotations", "labels", "meta", "metadata", "csv")
# Never labels. Kaggle's LOC_train_solution.csv lists only some of the ImageNet images in the class folders.
_NO_LABELS = re.compile(r"submission|^loc_train|^predictions")
_CLASS_LISTS = re.compile(r"(^|/)(classes\.|class_(dict|names)|label_?map)[^/]*$")
_LABEL_KEY = rb'"(?:cls|class|class_id|class_name|labels?|category|target|tags|objects|bbox)"\s*:'


class Tables(NamedTuple):
    """The tables of a data set, and the notes from opening them."""

    found: list[Table]
    notes: list[str]
    # Why a table of images could not be read.
    misses: list[NearMiss]


@once_per_scan
def find_tables(scan: Scan) -> Tables:
    """Open every table that has a column of images."""
    tables = Tables([], [], [])
    for file in _candidate_files(scan):
        notes: list[str] = []
        is_json = file.lower().endswith((".jsonl", ".ndjson"))
        expected = scan.file or re.search(r"(label|metadata|train).*\.(csv|tsv|jsonl)$", file.lower())
        try:
            if table := (open_json_lines if is_json else open_csv)(scan, file, notes):
                tables.found.append(table)
                tables.notes.extend(notes)
            elif expected:
                path = scan.source.path(file)
                raise NearMiss(
                    f"{path} has no column of images beside labels. Head them path and label, or give --path-column."
                )
        except NearMiss as miss:
            tables.misses.append(miss)
        except NormvitError as error:
            if not is_json or expected or _mentions_images(scan, file):
                raise
            tables.misses.append(NearMiss(str(error)))
    if not scan.file:
        tables.found.extend(
            filter(None, (_open_folder(scan, folder, tables.notes) for folder in scan.inventory.folders))
        )
    return tables


def _candidate_files(scan: Scan) -> list[str]:
    """Return the text files whose name and folder suggest a table of labels."""
    if scan.file:
        return [scan.file] if scan.file.lower().endswith(SUFFIXES) else []
    files = []
    for folder, contents in scan.inventory.folders.items():
        if any(contents.suffixes[suffix] for suffix in SUFFIXES):
            parts = folder.split("/") if folder else []
            usual = len(parts) <= 2 and all(
                split_named(p) or is_container(p) or p.lower() in _TABLE_FOLDERS for p in parts
            )
            many = contents.suffixes[".txt"] > 20 or "label" in folder.lower()
            names = (name for name in contents.others() if _may_hold_labels(name.lower(), usual, many))
            found = (join(folder, name) for name in names)
            files += [f for f in found if not _CLASS_LISTS.search(f.lower()) or _mentions_images(scan, f)]
    return files


def _mentions_images(scan: Scan, file: str) -> bool:
    return any(map(is_image, re.findall(r"\.\w+", scan.first_bytes(file, 1 << 12).decode("latin-1"))))


def _may_hold_labels(name: str, in_usual_folder: bool, among_many: bool) -> bool:
    """Judge a file by its name. A .txt file `among_many` others is one image's label or caption."""
    if name in ("metadata.csv", "metadata.jsonl"):
        return True
    if not in_usual_folder or not name.endswith(SUFFIXES) or _NO_LABELS.search(name):
        return False
    return not name.endswith(".txt") or (not among_many and ("label" in name or split_in(name) is not None))


def _open_folder(scan: Scan, folder: str, notes: list[str]) -> Table | None:
    """Open a folder as a table, if it stands for a Parquet file or holds a JSON file of labels for each image."""
    storage, inner = scan.source.locate(folder)
    if isinstance(storage, Parquet):
        return None if inner else open_parquet(scan, folder, storage)
    contents, given = scan.inventory.folders[folder], scan.read_options.label_column
    images, suffixes = contents.image_count, contents.suffixes
    if not images or 2 * suffixes[".json"] <= max(images, 2) or suffixes[".cls"]:
        return None
    files = [join(folder, name) for name in contents.others() if name.lower().endswith(".json")]
    has_labels = any_file_matches(scan, files, re.compile(re.escape(given.encode()) if given else _LABEL_KEY))
    return (
        open_sidecars(scan, folder, notes)
        if has_labels and not any_file_matches(scan, files, LABELME_PATTERN)
        else None
    )

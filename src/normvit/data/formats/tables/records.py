"""Opens JSON Lines, Parquet and WebDataset's KEY.json files as tables."""

import contextlib
import json
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from typing import Any

from normvit.data.discovery.sample_keys import images_by_label_file
from normvit.data.discovery.scan import Scan
from normvit.data.formats.tables.csv_file import MAX_BYTES
from normvit.data.formats.tables.table import ROWS_SNIFFED, Rows, Table, image_column
from normvit.data.sources.names import Names, join, parent_of
from normvit.data.sources.parquet import Parquet
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import parse_json
from normvit_runtime.files.listing import canonical

MAX_SIDECAR_BYTES = 1 << 20
# The heading of the column of images, where the storage itself says which image a row is for.
_IMAGE = "(image)"
_ROWS_FOR_HEADER = 1000

Records = Callable[[], Iterator[tuple[int, dict[str, Any]]]]


def open_json_lines(scan: Scan, file: str, notes: list[str]) -> Table | None:
    """Open a file with a JSON object on each line. Return None if it has no column of images."""
    path, text = scan.source.path(file), scan.text(file, MAX_BYTES, notes)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, content in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
            if content.strip():
                yield line, _record(content.strip().encode(errors="replace"), f"{path}, line {line},")

    header, rows = _tabulated(records, {})
    body = [cells for _, cells in islice(rows(), ROWS_SNIFFED)]
    column = image_column(scan, path, header, body, parent_of(file)) if len(header) > 1 else None
    return None if column is None else Table(file, path, header, rows, column, parent_of(file))


def open_parquet(scan: Scan, folder: str, parquet: Parquet) -> Table | None:
    """Open the Parquet file that appears as `folder`. Return None if it has no images, or nothing else."""
    if not parquet.image_columns:
        return None
    given = scan.read_options.path_column
    images = given if given in parquet.image_columns else parquet.image_columns[0]
    others = [name for name in parquet.schema.names if name not in parquet.image_columns]

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for row, record in enumerate(parquet.records(others)):
            yield row + 1, {_IMAGE: f"{images}/{parquet.rows[row]}"} | record

    names: dict[str, list[str]] = {}
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
        _class_names(json.loads(parquet.schema.metadata[b"huggingface"])["info"]["features"], "", names)
    header, rows = _tabulated(records, names)
    declared: dict[int, Any] = {i: set(names[key]) for i, key in enumerate(header) if key in names}
    return Table(folder, str(parquet.root), header, rows, 0, folder, True, (), declared) if len(header) > 1 else None


def open_sidecars(scan: Scan, folder: str, notes: list[str]) -> Table | None:
    """Open a folder's JSON files as a table with a row for each image. Those of one image are merged."""

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        images = images_by_label_file(scan, folder, ".json", [])
        files = (file for file in scan.source.read_each(folder, ".json", MAX_SIDECAR_BYTES) if file[0] in images)
        for row, (image, own) in enumerate(groupby(files, lambda file: images[file[0]]), 1):
            parts = [_record(content, scan.source.path(join(folder, name))) for name, content in own]
            yield row, {_IMAGE: image} | {key: value for part in reversed(parts) for key, value in part.items()}

    sidecars = Names(join(folder, name) for name in images_by_label_file(scan, folder, ".json", notes))
    header, rows = _tabulated(records, {})
    return Table(folder, scan.source.path(folder), header, rows, 0, folder, True, sidecars) if len(header) > 1 else None


def _record(content: bytes, where: str) -> dict[str, Any]:
    if not isinstance(record := parse_json(content, where), dict):
        raise NormvitError(f'{where} is not a JSON object, such as {{"file_name": "1.jpg", "label": "rose"}}.')
    return record


def _class_names(feature: Any, column: str, found: dict[str, list[str]]) -> None:
    """Collect each ClassLabel column's names from the Hub's description of features. The cells hold indices."""
    if isinstance(feature, list):
        _class_names(feature[0] if feature else {}, column, found)
    elif isinstance(feature, dict) and isinstance(feature.get("names"), list):
        found[column] = [canonical("" if name is None else str(name)) for name in feature["names"]]
    elif isinstance(feature, dict):
        for key, inner in feature.items():
            _class_names(inner, column if column and key == "feature" else f"{column}.{key}".lstrip("."), found)


def _tabulated(records: Records, names: dict[str, list[str]]) -> tuple[list[str], Callable[[], Rows]]:
    """Turn records into a header and rows of text. `names` are the class names of columns that hold indices."""
    header = list({key: None for _, record in islice(records(), _ROWS_FOR_HEADER) for key in _flat(record)})

    def rows() -> Rows:
        for line, record in records():
            flat = _flat(record)
            yield line, [_cell(flat.get(key), names.get(key)) for key in header]

    return header, rows


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """Flatten a nested record, or a list of records, into columns such as objects.bbox."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = {inner: [item.get(inner) for item in value] for inner in {k: None for v in value for k in v}}
        flat |= {f"{key}.{inner}": item for inner, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat


def _cell(value: Any, names: list[str] | None) -> str:
    """Write a value as a cell's text, replacing class indices by their `names`."""

    def name_of(item: Any) -> Any:
        # The Hub writes -1 for no label.
        return (names[item] if 0 <= item < len(names) else None) if names and isinstance(item, int) else item

    if isinstance(value, list):
        return json.dumps(list(map(name_of, value)), default=str)
    return "" if (value := name_of(value)) is None else str(value).strip()

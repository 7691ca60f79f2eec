"""The list of a run's images, with each one's split, label and hash."""

import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from normvit.data.labels.dataset import Split
from normvit.data.splits.hashes import file_hashes
from normvit_runtime.console import some_of


class Row(NamedTuple):
    split: str
    file: str
    label: str
    # The hashes of the image and of its mask, if it has one, separated by a space.
    content: str

    @property
    def image_hash(self) -> str:
        return self.content.partition(" ")[0]


def rows_of(name: str, split: Split, classes: Sequence[str]) -> Iterator[Row]:
    """Yield a manifest row for each image of the split called `name`."""
    hashes = file_hashes(split.source, (file for index in range(len(split)) for file in split.sources(index)))
    for index, file in enumerate(split.files):
        yield Row(name, file, split.label_text(index, classes), " ".join(next(hashes) for _ in split.sources(index)))


def encode(rows: Iterable[Row]) -> bytes:
    """Return the rows as gzipped JSON Lines."""
    return gzip.compress("".join(f"{json.dumps(row)}\n" for row in rows).encode(), compresslevel=1, mtime=0)


def decode(content: bytes) -> list[Row]:
    """Return the rows that `encode` stored."""
    return [Row(*json.loads(line)) for line in gzip.decompress(content).splitlines()]


def differences(before: Iterable[Row], now: Iterable[Row]) -> list[str]:
    """Return a line for each kind of change between two manifests, naming some of the files."""
    before, now = set(before), set(now)
    old, new = ({row.file: row for row in sorted(rows)} for rows in (before - now, now - before))
    kept = [file for file in new if file in old]
    changes = {
        "added": [file for file in new if file not in old],
        "removed": [file for file in old if file not in new],
        "moved to another split": [file for file in kept if old[file].split != new[file].split],
        "relabelled": [
            f"{file} ({old[file].label} -> {new[file].label})" for file in kept if old[file].label != new[file].label
        ],
        "changed": [file for file in kept if old[file].content != new[file].content],
    }
    return [f"{len(files):,} {change}: {some_of(files)}" for change, files in changes.items() if files]

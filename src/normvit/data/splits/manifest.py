"""A record of a run's data, by which a resumed run sees that it has changed, and how."""

import gzip
import io
import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from normvit.data.labels.dataset import Split
from normvit_runtime.console import some_of

# Up to this many images, the start and end of each file count too. Beyond it only sizes do, to keep the start quick.
MOST_IMAGES_SAMPLED = 100_000


def manifest(splits: Mapping[str, Split], classes: Sequence[str]) -> bytes:
    """Gzipped JSON Lines of [split, file, label, content]."""
    sample = sum(map(len, splits.values())) <= MOST_IMAGES_SAMPLED
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as packed, io.TextIOWrapper(packed) as text:
        for name, split in splits.items():
            for index in range(len(split)):
                content = " ".join(split.source.stamp(file, sample) for file in split.sources(index))
                text.write(json.dumps([name, split.files[index], split.label_text(index, classes), content]) + "\n")
    return buffer.getvalue()


def differences(before: bytes, now: bytes, edited: Sequence[str] = ()) -> list[str]:
    """`edited` are images that are known to have changed, or whose masks have, in ways that a manifest may miss."""
    with gzip.open(io.BytesIO(before)) as old_lines, gzip.open(io.BytesIO(now)) as new_lines:
        if not edited and all(a == b for a, b in zip_longest(old_lines, new_lines)):
            return []
    old, new, changed = _entries(before), _entries(now), set(edited)
    kept = [file for file in new if file in old]
    changes = {
        "added": [file for file in new if file not in old],
        "removed": [file for file in old if file not in new],
        "moved to another split": [file for file in kept if old[file][0] != new[file][0]],
        "relabelled": [file for file in kept if old[file][1] != new[file][1]],
        "changed": [file for file in kept if file in changed or old[file][2] != new[file][2]],
    }
    found = [f"{len(files):,} {change}: {some_of(files)}" for change, files in changes.items() if files]
    return found or ["the same images are listed in another order"]


def listed_files(content: bytes) -> list[str]:
    with gzip.open(io.BytesIO(content)) as lines:
        return [json.loads(line)[1] for line in lines]


def _entries(content: bytes) -> dict[str, tuple[str, str, str]]:
    with gzip.open(io.BytesIO(content)) as lines:
        return {file: (split, label, summary) for split, file, label, summary in map(json.loads, lines)}


class Seen:
    """The images of one side of a run, by which they are known again in any folder or storage."""

    def __init__(self, content: bytes, side: str) -> None:
        with gzip.open(io.BytesIO(content)) as lines:
            stamps = {file: summary for split, file, _, summary in map(json.loads, lines) if split == side}
        self.names = stamps.keys()
        self._sampled = any(":" in summary for summary in stamps.values())
        self._keys = {self._key(file, summary.partition(" ")[0]) for file, summary in stamps.items()}

    def _key(self, file: str, stamp: str) -> str:
        """A size alone tells little, so then the name counts too."""
        return stamp if ":" in stamp else f"{stamp} {file.rpartition('/')[2]}"

    def among(self, split: Split) -> np.ndarray:
        """For each image of the split, whether it is one of these."""
        keys = (self._key(name, split.source.stamp(name, self._sampled)) for name in split.files)
        return np.fromiter((key in self._keys for key in keys), bool)

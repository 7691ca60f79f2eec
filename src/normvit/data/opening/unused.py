"""Counts the files in a data set's folders that were not read as images or labels."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import chain

import numpy as np

from normvit.data.discovery.inventory import Contents
from normvit.data.labels.dataset import DataSet
from normvit.data.sources.names import join, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image

# Any repository has a few files that are neither images nor labels. More than this are worth a note.
_MIN_FOR_NOTE = 10


def folders_read(dataset: DataSet) -> dict[str, Contents]:
    """List only the folders that hold the data set's images."""
    found = {}
    for split in dataset.splits.values():
        for folder in dict.fromkeys(map(parent_of, split.files)):
            # A missing folder's images are reported later, when a batch needs them.
            with contextlib.suppress(OSError, ValueError, NormvitError):
                found[folder] = Contents(*split.source.listing(folder))
    return found


def unused_files(
    dataset: DataSet, folders: Mapping[str, Contents], masks: Collection[str]
) -> tuple[dict[str, int], list[str]]:
    """Count the unused files by suffix, or as "images" or "masks", and return notes with examples."""
    splits = dataset.splits.values()
    read = (name for split in splits for index in range(len(split)) for name in split.sources(index))
    # Hashes, since a set of a million names would take more memory than the data set.
    used = np.sort(_hashes(chain(read, dataset.label_files)))
    counts, examples = Counter[str](), dict[str, list[str]]()
    for folder, contents in folders.items():
        names = [join(folder, name) for name in contents.images() + contents.others()]
        hashes = _hashes(names)
        for index in np.flatnonzero(used[np.searchsorted(used, hashes) % len(used)] != hashes).tolist():
            base = names[index].rpartition("/")[2]
            kind = "images" if is_image(base) else base[base.rfind(".") :].lower() if "." in base else "no suffix"
            kind = "masks" if names[index] in masks else kind
            counts[kind] += 1
            if counts[kind] <= 3:
                examples.setdefault(kind, []).append(names[index])
    spelled = {kind: kind if kind in ("images", "masks") else f"files ({kind})" for kind in counts}
    notes = [
        f"{count:,} {spelled[kind]} are not used by this format and are left out, such as {some_of(examples[kind])}"
        for kind, count in counts.most_common()
        if kind == "images" or count > _MIN_FOR_NOTE
    ]
    return dict(counts.most_common()), notes


def _hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(hash, names), np.int64)

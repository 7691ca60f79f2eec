"""Decodes every image of a data set, to find unreadable files and duplicates."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.splits.copies import blank_thumbnails, thumbnail
from normvit.data.splits.overlap import shared_photos
from normvit_runtime.errors import UnreadableImage

_CHUNK = 1024
# Copies are compared at a reduced size, which a JPEG decodes several times faster.
_MIN_SIDE = 128


@dataclass
class Audit:
    """The image sizes, unreadable files and duplicates of a data set."""

    sizes: list[tuple[int, int]] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    # Groups of {path, split, label} that have the same pixels in several classes, or are copies in several splits.
    duplicates: list[list[dict[str, Any]]] = field(default_factory=list)
    copies_within_a_class: int = 0
    notes: list[str] = field(default_factory=list)


def audit(dataset: DataSet, threads: int) -> Audit:
    """Decode every image on this many threads, and group those with equal pixels, and copies in several splits."""
    found, splits = Audit(), list(dataset.splits.values())
    images = [(name, index) for name, split in dataset.splits.items() for index in range(len(split))]
    keys: list[Any] = [None] * len(images)
    thumbnails = blank_thumbnails(len(images))
    with ThreadPoolExecutor(threads) as pool:
        for position, outcome in enumerate(outcome for split in splits for outcome in _digests(split, pool)):
            if isinstance(outcome, str):
                found.unreadable.append(outcome)
            else:
                size, keys[position], thumbnails[position] = outcome
                found.sizes.append(size)
    if len(splits) > 1:
        photos, found.notes = shared_photos(splits, keys, thumbnails)
        keys = [key if photo < 0 else photo for key, photo in zip(keys, photos.tolist(), strict=True)]
    places = defaultdict(list)
    for key, image in zip(keys, images, strict=True):
        if key is not None:
            places[key].append(image)
    for group in (group for group in places.values() if len(group) > 1):
        members = [_describe(dataset, name, index) for name, index in group]
        if len({(member["split"], member["label"]) for member in members}) > 1:
            found.duplicates.append(members)
        else:
            found.copies_within_a_class += len(members) - 1
    return found


def _digests(split: Split, pool: ThreadPoolExecutor) -> Iterator[Any]:
    """Yield each image's size, a hash of its pixels and its thumbnail, or else why it is unreadable."""

    def digest(index: int) -> Any:
        try:
            image, size = split.read(index, _MIN_SIDE)[0], split.size(index)
        except UnreadableImage as error:
            return str(error)
        pixels = hashlib.blake2b(np.array(size).tobytes() + image.tobytes(), digest_size=16).digest()
        return size, pixels, thumbnail(image)

    for start in range(0, len(split), _CHUNK):
        yield from pool.map(digest, range(start, min(start + _CHUNK, len(split))))


def _describe(dataset: DataSet, name: str, index: int) -> dict[str, Any]:
    """Return an image's path, split and, if it has one class, its label."""
    split = dataset.splits[name]
    label = split.label_text(index, dataset.classes) if dataset.labels is Split else None
    return {"path": split.path(index), "split": name, "label": label}

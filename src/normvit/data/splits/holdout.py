"""Holds validation images out of the training images, for data that has no validation split."""

import base64
import dataclasses
import hashlib
import os
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from normvit.data.labels.dataset import Split
from normvit.data.sources.names import Names
from normvit.data.splits.class_cover import ClassCover
from normvit.data.splits.hashes import file_hashes
from normvit_runtime.errors import NormvitError

# A class's hold-out may shrink to this many images, or to half its size, to avoid those that a model has seen.
_ENOUGH_UNSEEN = 10


def held_out(split: Split, fraction: float, seed: int, seen: np.ndarray | None = None) -> np.ndarray:
    """Return a boolean mask of the images to hold out: about `fraction` of each class, in whole groups.

    Every class keeps a training image, and gives up at least one image if its groups allow. The split's groups, if it
    has any, are the numbers that `grouped` gives. Images in the mask `seen`, and their groups, are held out only where
    a class has too few others.
    """
    files, strata, groups = split.files, split.strata(), split.groups
    order = np.lexsort((_keys(files, seed), strata))
    classes = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    wanted = [min(max(round(fraction * len(members)), 1), len(members) - 1) for members in classes]
    held = _draw(classes, wanted, groups, np.zeros(len(files), bool))
    if seen is None or not seen.any():
        return held
    seen = seen if groups is None else np.isin(groups, groups[seen])
    if not seen[held].any():
        return held
    barred = np.zeros(len(files), bool)
    for members, count in zip(classes, wanted, strict=True):
        barred[members] = seen[members] & ((~seen[members]).sum() >= min(count / 2, _ENOUGH_UNSEEN))
    unseen_first = [members[np.argsort(seen[members], kind="stable")] for members in classes]
    return _draw(unseen_first, wanted, groups, barred)


def _keys(files: Iterable[str], seed: int) -> np.ndarray:
    """Return a random number for each file. It is a hash, so the split never changes with a library's generator."""
    keys = [hashlib.blake2b(os.fsencode(f"{seed}/{name}"), digest_size=8).digest() for name in files]
    return np.frombuffer(b"".join(keys), "<u8")


def _draw(classes: list[np.ndarray], wanted: list[int], groups: np.ndarray | None, barred: np.ndarray) -> np.ndarray:
    """Return a mask of the first `wanted` members of each class, less those that are `barred`."""
    if groups is not None:
        return _whole_groups(classes, wanted, groups, barred)
    held = np.zeros(len(barred), bool)
    for members, count in zip(classes, wanted, strict=True):
        held[members[:count]] = True
    return held & ~barred


def _whole_groups(classes: list[np.ndarray], wanted: list[int], groups: np.ndarray, barred: np.ndarray) -> np.ndarray:
    """Hold out groups until each class has its `wanted` count. The rarest class goes first: groups can mix them."""
    class_of = np.empty(len(groups), int)
    for index, members in enumerate(classes):
        class_of[members] = index
    by_group = np.split(class_of[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    sizes, held = np.array(list(map(len, classes))), np.zeros(len(classes), int)
    taken, decided = np.zeros(len(by_group), bool), np.zeros(len(by_group), bool)
    decided[groups[barred]] = True
    for index in np.argsort(sizes, kind="stable"):
        own = groups[classes[index]]
        for group in dict.fromkeys(own[~decided[own]].tolist()):
            if held[index] >= wanted[index]:
                break
            present, counts = np.unique(by_group[group], return_counts=True)
            brings_nearer = not held[index] or held[index] + counts[present == index][0] / 2 <= wanted[index]
            if brings_nearer and (held[present] + counts < sizes[present]).all():
                taken[group] = True
                held[present] += counts
        decided[own] = True
    return taken[groups]


def hold_out(split: Split, fraction: float, seed: int, seen: np.ndarray | None = None) -> tuple[Split, Split]:
    """Divide a split into training and validation images, as `held_out` does. Raise if none can be held out."""
    held = held_out(split, fraction, seed, seen)
    if not held.any() and split.groups is not None:
        raise NormvitError(
            f"The images of {split.root} are copies or belong together, so none can be held out. Add a validation "
            "split, or give each class at least two groups."
        )
    if not held.any():
        raise NormvitError(f"{split.root} has too few images to hold any out. Give a class at least two.")
    if not split.strata().any():
        barred = np.zeros(len(split), bool) if seen is None else seen
        held = ClassCover(split, fraction).adjusted(held, barred, np.argsort(_keys(split.files, seed), kind="stable"))
    return divide(split, held)


def divide(split: Split, held: np.ndarray) -> tuple[Split, Split]:
    """Return the images where the mask `held` is false, and those where it is true."""
    return split.subset(np.flatnonzero(~held)), split.subset(np.flatnonzero(held))


def concatenated(splits: list[Split]) -> Split:
    """Join splits of one data set into one."""
    # The arrays that have an entry for each image are those that an empty subset empties.
    empty = vars(splits[0].subset(np.empty(0, int)))
    names = [name for name, value in empty.items() if isinstance(value, np.ndarray) and not len(value)]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(split, name) for split in splits]) for name in names if name != "groups"
    }
    files = Names(file for split in splits for file in split.files)
    return dataclasses.replace(splits[0], files=files, groups=None, **fields)


def pack_mask(held: np.ndarray) -> str:
    """Return a boolean mask as short text: its bits, compressed with zlib, in base64."""
    return base64.b64encode(zlib.compress(np.packbits(held).tobytes())).decode()


def unpack_mask(text: str, count: int) -> np.ndarray:
    """Return the mask of `count` images that `pack_mask` stored."""
    try:
        return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8), count=count) > 0
    except (ValueError, zlib.error):
        raise NormvitError("The model's record of its held-out images is damaged. Restore it from a copy.") from None


def among(split: Split, files: Iterable[str]) -> np.ndarray:
    """Return a boolean mask of the split's images whose names are in `files`."""
    return np.fromiter(map(set(files).__contains__, split.files), bool)


def content_hash(split: Split) -> str:
    """Return a hash of the bytes of the split's images, in order."""
    return hashlib.sha256("".join(file_hashes(split.source, split.files)).encode()).hexdigest()


def fingerprint(split: Split) -> str:
    """Return a hash of the split's file names, in order."""
    digest = hashlib.sha256()
    for name in split.files:
        digest.update(os.fsencode(name) + b"\0")
    return digest.hexdigest()

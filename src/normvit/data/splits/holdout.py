"""Sets validation images aside, where the data names none."""

import hashlib
import os

import numpy as np

from normvit.data.labels.dataset import Split
from normvit.data.sources.names import Names
from normvit_runtime.errors import NormvitError


def held_out(files: Names, strata: np.ndarray, groups: np.ndarray | None, fraction: float, seed: int) -> np.ndarray:
    """Which images are held out. Every class keeps a training image, and gives one up if its groups allow."""
    # A hash, so that the split never changes with a library's random numbers.
    keys = [hashlib.blake2b(os.fsencode(f"{seed}/{name}"), digest_size=8).digest() for name in files]
    order = np.lexsort((np.frombuffer(b"".join(keys), "<u8"), strata))
    classes = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    wanted = [min(max(round(fraction * len(members)), 1), len(members) - 1) for members in classes]
    if groups is not None:
        # The empty text is no group.
        own = [f"{group}" if group != "" else f"\0{index}" for index, group in enumerate(groups.tolist())]
        return _whole_groups(classes, wanted, np.unique(np.array(own, object), return_inverse=True)[1])
    held = np.zeros(len(files), bool)
    for members, count in zip(classes, wanted, strict=True):
        held[members[:count]] = True
    return held


def _whole_groups(classes: list[np.ndarray], wanted: list[int], groups: np.ndarray) -> np.ndarray:
    """The rarest class chooses first, since a group may hold several. With groups of one, this is the plain rule."""
    class_of = np.empty(len(groups), int)
    for index, members in enumerate(classes):
        class_of[members] = index
    by_group = np.split(class_of[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    sizes, held = np.array(list(map(len, classes))), np.zeros(len(classes), int)
    taken, decided = np.zeros(len(by_group), bool), np.zeros(len(by_group), bool)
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


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """A training and a validation part. Every class keeps a training image, and no group is on both sides."""
    held = held_out(split.files, split.strata(), split.groups, fraction, seed)
    if not held.any() and split.groups is not None:
        raise NormvitError(
            f"The images of {split.root} are copies or belong together, so none can be held out. Add a validation "
            "split, or give each class at least two groups."
        )
    if not held.any():
        raise NormvitError(f"{split.root} has too few images to hold any out. Give a class at least two.")
    return split.subset(np.flatnonzero(~held)), split.subset(np.flatnonzero(held))


def fingerprint(split: Split) -> str:
    """Of the file names alone."""
    digest = hashlib.sha256()
    for name in split.files:
        digest.update(os.fsencode(name) + b"\0")
    return digest.hexdigest()

"""Finds the images that must stay on one side of a hold-out: those of one patient or part, and copies of a photo."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from normvit.data.labels.dataset import Split
from normvit.data.splits.copies import MAX_EXHAUSTIVE, components, copies, correlated_pairs, thumbnails_of
from normvit.data.splits.hashes import MISSING, PREFIX, file_hashes
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import ReadOptions

# Roboflow names the augmented versions of x.jpg x_jpg.rf.HASH.jpg.
_AUGMENTED = re.compile(r"(.*)\.rf\.[0-9a-f]{32}\.")
_NO_GROUP = {None, "", MISSING, PREFIX + hashlib.sha256().hexdigest()}

CopyFinder = Callable[[Split, np.ndarray], tuple[list[np.ndarray], list[np.ndarray]]]


def grouped(split: Split, options: ReadOptions, find_copies: CopyFinder = copies) -> tuple[Split, list[str]]:
    """Return the split with every image's group filled in, and notes on which images were joined, or were not.

    Args:
        split: The images, with any groups that their label table gives.
        options: The user's --group-pattern and --group-similar.
        find_copies: Takes the split and its thumbnails, and gives what `copies` does.
    """
    if options.group_similar and len(split) > MAX_EXHAUSTIVE:
        raise NormvitError(f"--group-similar compares at most {MAX_EXHAUSTIVE:,} images. Use --group-pattern.")
    reasons = {"share a group": equal_pairs(split.groups.tolist() if split.groups is not None else ())}
    reasons["are versions of one photo, by their names"] = equal_pairs(_captured(split, _AUGMENTED))
    if options.group_pattern:
        keys = list(_captured(split, re.compile(options.group_pattern)))
        if not (pairs := equal_pairs(keys)):
            raise NormvitError(
                f"--group-pattern joins no two images, of names such as {split.files[0]}. Capture the part that a "
                r"group shares, as in '(patient\d+)_'."
            )
        reasons[f"share a part of their name ({keys.count(None):,} do not match the pattern)"] = pairs
    if len(split) > MAX_EXHAUSTIVE:
        say(f"data     looking for copies among {len(split):,} images; a val split of its own is quicker")
    thumbnails = thumbnails_of(split)
    if options.group_similar:
        reasons["look alike"] = correlated_pairs(thumbnails, options.group_similar).tolist()
    found, frames = find_copies(split, thumbnails)
    near = [(first, other) for first, *others in found for other in others]
    reasons["are copies of one another"] = equal_pairs(file_hashes(split.source, split.files)) + near
    notes = [
        f"{len(np.unique(pairs)):,} images {reason}; the hold-out keeps each group on one side"
        for reason, pairs in reasons.items()
        if pairs
    ]
    pairs = [pair for pairs in reasons.values() for pair in pairs]
    groups = components(len(split), np.array(pairs, int).reshape(-1, 2))
    notes += [f"{note}: join them with --group-similar 0.99" for note in frames_note(split, frames, groups)]
    return dataclasses.replace(split, groups=groups if pairs else None), notes


def frames_note(split: Split, frames: list[np.ndarray], groups: np.ndarray) -> list[str]:
    """Return a note on the clusters of a fixed camera's frames that are not in one group, if there are any."""
    if not (divided := [cluster for cluster in frames if np.ptp(groups[cluster])]):
        return []
    return [
        f"{sum(map(len, divided)):,} near-identical images, such as {split.files[divided[0][0]]}, are taken for a "
        "fixed camera's frames, and are both trained on and scored. If they are copies, the score will be too high"
    ]


def _captured(split: Split, pattern: re.Pattern[str]) -> Iterator[Hashable]:
    """Yield what the pattern captures in each file name, or None where it does not match."""
    return ((match.groups() or match[0]) if (match := pattern.search(name)) else None for name in split.files)


def equal_pairs(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Pair each index with the first that has the same key. Blank keys, and missing or empty files, are left out."""
    first: dict[Hashable, int] = {}
    return [(first[key], i) for i, key in enumerate(keys) if key not in _NO_GROUP and first.setdefault(key, i) != i]

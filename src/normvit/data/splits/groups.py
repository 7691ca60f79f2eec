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

CopyFinder = Callable[[Split, np.ndarray], Iterable[np.ndarray]]


def grouped(split: Split, options: ReadOptions, find_copies: CopyFinder = copies) -> tuple[Split, list[str]]:
    """Return the split with every image's group filled in, and a message for each reason that joined images.

    Args:
        split: The images, with any groups that their label table gives.
        options: The user's --group-pattern and --group-similar.
        find_copies: Takes the split and its thumbnails, and gives the indices of each set of copies.
    """
    if options.group_similar and len(split) > MAX_EXHAUSTIVE:
        raise NormvitError(f"--group-similar compares at most {MAX_EXHAUSTIVE:,} images. Use --group-pattern.")
    reasons = {"share a group": _equal_pairs(split.groups.tolist() if split.groups is not None else ())}
    reasons["are versions of one photo, by their names"] = _equal_pairs(_captured(split, _AUGMENTED))
    if options.group_pattern:
        keys = list(_captured(split, re.compile(options.group_pattern)))
        if not (pairs := _equal_pairs(keys)):
            raise NormvitError(
                f"--group-pattern joins no two images, of names such as {split.files[0]}. Capture the part that a "
                r"group shares, as in '(patient\d+)_'."
            )
        reasons[f"share a part of their name ({keys.count(None):,} do not match the pattern)"] = pairs
    if len(split) > MAX_EXHAUSTIVE:
        say(f"data     looking for copies among {len(split):,} images; data with its own val split skips this")
    thumbnails = thumbnails_of(split)
    if options.group_similar:
        reasons["look alike"] = correlated_pairs(thumbnails, options.group_similar).tolist()
    near = [(first, other) for first, *others in find_copies(split, thumbnails) for other in others]
    reasons["are copies of one another"] = _equal_pairs(file_hashes(split.source, split.files)) + near
    notes = [
        f"{len(np.unique(pairs)):,} images {reason}; the hold-out keeps each group on one side"
        for reason, pairs in reasons.items()
        if pairs
    ]
    pairs = [pair for pairs in reasons.values() for pair in pairs]
    return dataclasses.replace(split, groups=components(len(split), np.array(pairs)) if pairs else None), notes


def _captured(split: Split, pattern: re.Pattern[str]) -> Iterator[Hashable]:
    """Yield what the pattern captures in each file name, or None where it does not match."""
    return ((match.groups() or match[0]) if (match := pattern.search(name)) else None for name in split.files)


def _equal_pairs(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Pair each index with the first that has the same key. Blank keys, and missing or empty files, are left out."""
    first: dict[Hashable, int] = {}
    return [(first[key], i) for i, key in enumerate(keys) if key not in _NO_GROUP and first.setdefault(key, i) != i]

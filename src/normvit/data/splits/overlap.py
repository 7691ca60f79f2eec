"""Finds the photos that occur in more than one of a data set's own splits."""

from collections.abc import Hashable, Iterable
from itertools import accumulate

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.splits.copies import MAX_EXHAUSTIVE, components, copies, thumbnails_of
from normvit.data.splits.groups import equal_pairs, frames_note
from normvit.data.splits.hashes import file_hashes
from normvit.data.splits.holdout import concatenated
from normvit_runtime.console import say, warn

# Decoding more than this would add minutes to the start of a run.
_MAX_DECODED_BYTES = 2 * 10**9


def shared_photos(
    splits: list[Split], keys: Iterable[Hashable], thumbnails: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """Return a number for each image, equal for copies of a photo that is in several splits and else -1, and notes.

    Args:
        splits: The splits of one data set. The other arguments and the result list their images in this order.
        keys: A value for each image that is equal for identical ones.
        thumbnails: The images' thumbnails, or None to find only identical images.
    """
    whole = concatenated(splits)
    near, frames = ([], []) if thumbnails is None else copies(whole, thumbnails)
    pairs = equal_pairs(keys) + [(first, other) for first, *others in near for other in others]
    photos = components(len(whole), np.array(pairs, int).reshape(-1, 2))
    sides = np.repeat(np.arange(len(splits)), list(map(len, splits)))
    side_counts = sum(np.bincount(photos[sides == side], minlength=len(whole)) > 0 for side in range(len(splits)))
    notes = frames_note(whole, [cluster for cluster in frames if np.ptp(sides[cluster])], photos)
    return np.where(np.asarray(side_counts)[photos] > 1, photos, -1), notes


def copied_from(dataset: DataSet, source: str) -> np.ndarray:
    """Return a mask of the images in the split `source` that another split holds too, as they are or as copies."""
    splits = [dataset.splits[source], *(split for name, split in dataset.splits.items() if name != source)]
    sizes = (split.source.size(name) or 0 for split in splits for name in split.files)
    if sum(map(len, splits)) > MAX_EXHAUSTIVE or any(total > _MAX_DECODED_BYTES for total in accumulate(sizes)):
        say("data     the splits are large, so only identical files are compared; `normvit check` finds other copies")
        thumbnails = None
    else:
        thumbnails = np.concatenate([thumbnails_of(split) for split in splits])
    hashes = (digest for split in splits for digest in file_hashes(split.source, split.files))
    photos, notes = shared_photos(splits, hashes, thumbnails)
    for note in notes:
        warn(note)
    return photos[: len(splits[0])] >= 0

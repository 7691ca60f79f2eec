"""Finds the images that must stay on one side of a hold-out: those of one patient or part, and copies of a photo."""

import contextlib
import dataclasses
import re
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit_runtime.errors import NormvitError, UnreadableImage
from normvit_runtime.read_options import ReadOptions

# Up to this many images, files are compared byte for byte; up to the smaller number, by their pixels too.
MOST_STAMPED, MOST_COMPARED = 200_000, 30_000
_SIDE, _BLOCK, _THREADS = 16, 512, 4
# A copy that was resized or saved again differs by less than this share of its contrast, and half a level.
_COPY_ERROR, _COPY_CORRELATION = 0.1, 0.99
# More near-copies than this are the frames of a fixed camera.
_MOST_COPIES = 16
# Roboflow names the augmented versions of x.jpg x_jpg.rf.HASH.jpg.
_AUGMENTED = re.compile(r"(.*)\.rf\.[0-9a-f]{32}\.")

Links = list[tuple[int, int]]


def grouped(split: Split, read_options: ReadOptions) -> tuple[Split, list[str]]:
    """The split with its `groups` complete, and a note for each reason that joined images."""
    reasons = {"share a group": _same(split.groups.tolist() if split.groups is not None else ())}
    reasons["are versions of one photo, by their names"] = _same(_captured(split, _AUGMENTED))
    if read_options.group_pattern:
        keys = list(_captured(split, re.compile(read_options.group_pattern)))
        if not (links := _same(keys)):
            raise NormvitError(
                f"--group-pattern joins no two images, of names such as {split.files[0]}. Capture the part that a "
                r"group shares, as in '(patient\d+)_'."
            )
        reasons[f"share a part of their name ({keys.count(None):,} do not match the pattern)"] = links
    copies = _identical(split) if len(split) <= MOST_STAMPED else []
    if len(split) <= MOST_COMPARED:
        thumbnails = _thumbnails(split)
        copies += _near_copies(thumbnails)
        if read_options.group_similar:
            reasons["look alike"] = _correlated(thumbnails, read_options.group_similar)
    elif read_options.group_similar:
        raise NormvitError(f"--group-similar compares at most {MOST_COMPARED:,} images. Use --group-pattern.")
    reasons["are copies of one another"] = copies
    notes = [
        f"{len(np.unique(links)):,} images {reason}; the hold-out keeps each group on one side"
        for reason, links in reasons.items()
        if links
    ]
    links = [link for links in reasons.values() for link in links]
    return dataclasses.replace(split, groups=_components(len(split), links) if links else None), notes


def _captured(split: Split, pattern: re.Pattern[str]) -> Iterator[Hashable]:
    return ((match.groups() or match[0]) if (match := pattern.search(name)) else None for name in split.files)


def _same(keys: Iterable[Hashable]) -> Links:
    """None and the empty text join nothing."""
    first: dict[Hashable, int] = {}
    return [(first[key], i) for i, key in enumerate(keys) if key not in (None, "") and first.setdefault(key, i) != i]


def _identical(split: Split) -> Links:
    """A stamp covers only a file's start and end, which large uncompressed images can share."""
    source, links = split.source, []
    for a, b in _same(stamp if ":" in (stamp := source.stamp(name)) else None for name in split.files):
        with contextlib.suppress(OSError), source.open(split.files[a]) as one, source.open(split.files[b]) as other:
            links += [(a, b)] * (one.read() == other.read())
    return links


def _thumbnails(split: Split) -> np.ndarray:
    thumbnails = np.zeros((len(split), _SIDE, _SIDE, 3), np.uint8)

    def fill(index: int) -> None:
        with contextlib.suppress(UnreadableImage):
            image = split.image(index, 8 * _SIDE)
            thumbnails[index] = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))

    with ThreadPoolExecutor(_THREADS) as pool:
        # In the order of their names, which in an archive is the order that is quickest to read.
        list(pool.map(fill, sorted(range(len(split)), key=split.files.__getitem__)))
    return thumbnails


def _correlated(thumbnails: np.ndarray, least: float) -> Links:
    """Brightness and contrast do not count, so the exposures of one scene correlate. A blank image joins nothing."""
    grey = thumbnails.mean(3, dtype=np.float32).reshape(len(thumbnails), -1)
    grey -= grey.mean(1, keepdims=True)
    grey /= np.linalg.norm(grey, axis=1, keepdims=True).clip(1e-3)
    links: Links = []
    for start in range(0, len(grey), _BLOCK):
        close = np.tril(grey[start : start + _BLOCK] @ grey[: start + _BLOCK].T >= least, start - 1)
        for row in np.flatnonzero(close.any(1)).tolist():
            # So many links of one image are enough to join its group, and keep their number linear.
            links += [(other, start + row) for other in np.flatnonzero(close[row])[: 2 * _MOST_COPIES].tolist()]
    return links


def _near_copies(thumbnails: np.ndarray) -> Links:
    def is_copy(a: int, b: int) -> bool:
        error = np.sqrt(np.square(thumbnails[a].astype(int) - thumbnails[b]).mean())
        return bool(error <= _COPY_ERROR * thumbnails[a].mean(2).std() + 0.5)

    links = [link for link in _correlated(thumbnails, _COPY_CORRELATION) if is_copy(*link)]
    groups = _components(len(thumbnails), links)
    sizes = np.bincount(groups)
    return [(a, b) for a, b in links if sizes[groups[a]] <= min(_MOST_COPIES, max(2, len(thumbnails) // 3))]


def _components(count: int, links: Links) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.array(links, int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(links), bool), tuple(ends)), (count, count)), directed=False)[1]

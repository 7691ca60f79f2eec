"""Finds resized, flipped, greyscale or re-saved copies of a photo, and similar images, by comparing thumbnails."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit_runtime.errors import UnreadableImage

# Up to this many images, every pair is compared. Beyond it, each image is compared with its likely matches.
MAX_EXHAUSTIVE = 30_000
_SIDE, _BLOCK, _THREADS, _SORT_ORDERS = 16, 512, 4, 8
# A copy that was resized or saved again differs by less than this share of its contrast, plus half a level.
_COPY_ERROR, _COPY_CORRELATION = 0.1, 0.99
# Near-identical images are copies if there are at most 16. Over 100 are more likely a fixed camera's frames.
_SMALL_CLUSTER, _MAX_COPIES = 16, 100
# The order of a thumbnail's pixels in each of the eight ways to turn or mirror it, starting with the upright one.
_GRID = np.arange(_SIDE * _SIDE).reshape(_SIDE, _SIDE)
_TURNS = np.array([np.rot90(grid, quarters).ravel() for grid in (_GRID, _GRID.T) for quarters in range(4)])
# The weights of red, green and blue in a greyscale copy (ITU-R 601).
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def thumbnail(image: Image.Image) -> np.ndarray:
    """Return an image at 16 x 16 pixels."""
    return np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def blank_thumbnails(count: int) -> np.ndarray:
    return np.zeros((count, _SIDE, _SIDE, 3), np.uint8)


def thumbnails_of(split: Split) -> np.ndarray:
    """Return each image's thumbnail. An unreadable image is black."""
    thumbnails = blank_thumbnails(len(split))

    def fill(index: int) -> None:
        with contextlib.suppress(UnreadableImage):
            thumbnails[index] = thumbnail(split.image(index, 8 * _SIDE))

    with ThreadPoolExecutor(_THREADS) as pool:
        # An archive is quickest to read in the order of its names.
        for indices in _blocks(np.array(sorted(range(len(split)), key=split.files.__getitem__))):
            list(pool.map(fill, indices.tolist()))
    return thumbnails


def correlated_pairs(thumbnails: np.ndarray, least: float) -> np.ndarray:
    """Return pairs of indices whose grey thumbnails correlate by at least `least`. A blank image matches nothing."""
    grey = thumbnails.mean(3, dtype=np.float32).reshape(len(thumbnails), -1)
    grey -= grey.mean(1, keepdims=True)
    grey /= np.linalg.norm(grey, axis=1, keepdims=True).clip(1e-3)
    exhaustive, pairs = len(grey) <= MAX_EXHAUSTIVE, []
    for order in [np.arange(len(grey))] if exhaustive else _similarity_orders(grey):
        for start in range(0, len(grey), _BLOCK):
            first = 0 if exhaustive else max(start - _BLOCK, 0)
            rows, columns = order[start : start + _BLOCK], order[first : start + _BLOCK]
            close = np.tril(grey[rows] @ grey[columns].T >= least, start - first - 1)
            # A few pairs for each image are enough to join its cluster, and keep their number linear.
            most = 2 * _SMALL_CLUSTER if exhaustive else 2
            for row in np.flatnonzero(close.any(1)):
                matches = columns[np.flatnonzero(close[row])[:most]]
                pairs.append(np.stack([matches, np.full_like(matches, rows[row])], 1))
    return np.concatenate([np.empty((0, 2), int), *pairs])


def _similarity_orders(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield orders in which similar vectors are likely to be neighbours (locality-sensitive hashing)."""
    for seed in range(_SORT_ORDERS):
        planes = np.random.RandomState(seed).randn(vectors.shape[1], 32).astype(np.float32)
        yield np.argsort(np.packbits(vectors @ planes > 0, axis=1).view(">u4").ravel(), kind="stable")


def near_identical_clusters(thumbnails: np.ndarray, turned: bool = True) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the indices in each cluster of near-identical images: first the small clusters, then the large ones.

    With `turned`, an image also matches its mirror images, its quarter turns and its greyscale version.
    """
    candidates = correlated_pairs(thumbnails, _COPY_CORRELATION)
    if turned:
        # Turning an image only exchanges pixels within each of these sets of eight, so sorting them undoes it.
        orbits = np.unique(np.sort(_TURNS.T), axis=0)
        unturned = np.sort(
            np.concatenate([*map(_grey, _blocks(thumbnails))]).reshape(len(thumbnails), -1, 1)[:, orbits], 2
        )
        candidates = np.unique(np.concatenate([candidates, correlated_pairs(unturned, _COPY_CORRELATION)]), axis=0)
    pairs = [np.empty((0, 2), int)]
    for block in _blocks(candidates):
        one, other = thumbnails[block.T]
        if turned:
            has_grey = _is_grey(one) | _is_grey(other)
            one[has_grey], other[has_grey] = _grey(one[has_grey]), _grey(other[has_grey])
        pairs.append(block[_match(one, other, _TURNS if turned else _TURNS[:1]).any(0)])
    labels = components(len(thumbnails), np.concatenate(pairs))
    clusters = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    limit = min(_SMALL_CLUSTER, max(2, len(thumbnails) // 3))
    return [each for each in clusters if 1 < len(each) <= limit], [each for each in clusters if len(each) > limit]


def _grey(thumbnails: np.ndarray) -> np.ndarray:
    return (thumbnails @ _LUMA).round().astype(np.uint8)


def _is_grey(thumbnails: np.ndarray) -> np.ndarray:
    return (thumbnails == thumbnails[..., :1]).all((1, 2, 3))


def _match(originals: np.ndarray, others: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Return whether thumbnails are near-identical to their originals, with a row for each way to turn them."""
    limit = _COPY_ERROR * originals.mean(3).std((1, 2)) + 0.5
    originals, others = (each.reshape(len(each), -1, 3).astype(np.int32) for each in (originals, others))
    return np.array([np.sqrt(np.square(originals - others[:, turn]).mean((1, 2))) <= limit for turn in turns])


def copies(split: Split, thumbnails: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the indices in each set of copies of one photo, and in each cluster taken for a fixed camera's frames.

    Such frames are near-identical too. They are looked for only in a cluster that is too large for copies,
    mixes classes, or makes up over a third of a class. Any other is cheap to keep together.
    """
    found, large = near_identical_clusters(thumbnails)
    strata, frames = split.strata(), []
    sizes = np.bincount(strata)
    for cluster in large:
        own = strata[cluster]
        may_be_frames = len(cluster) > _MAX_COPIES or (own != own[0]).any() or 3 * len(cluster) > sizes[own[0]]
        if may_be_frames and (pairs := _copies_of_frames(split, cluster, thumbnails[cluster])) is not None:
            found += pairs
            frames.append(cluster)
        else:
            found.append(cluster)
    return found, frames


def _copies_of_frames(split: Split, cluster: np.ndarray, thumbnails: np.ndarray) -> list[np.ndarray] | None:
    """Pair each copy in a cluster with the camera's frame nearest to it. Return None if the cluster has no frames."""
    turns = np.concatenate([_match(thumbnails[:1], block, _TURNS).argmax(0) for block in _blocks(thumbnails)])
    # A camera writes all its frames at one size, type, orientation and quality, whereas copies differ in some.
    names = [split.files[index] for index in cluster.tolist()]
    forms = list(
        zip(map(split.size, cluster.tolist()), (name.rpartition(".")[2] for name in names), turns, strict=True)
    )
    counts = Counter(forms)
    usual = max(counts, key=lambda form: (counts[form], form))
    is_frame = np.array([form == usual for form in forms])
    lengths = np.array([split.source.size(name) or 0 for name in compress(names, is_frame)])
    if (abs(lengths - np.median(lengths)) <= 0.1 * lengths).sum() <= min(_SMALL_CLUSTER, len(cluster) // 2):
        return None
    pixels = np.take_along_axis(thumbnails.reshape(len(cluster), -1, 3), _TURNS[turns, :, None], 1)
    frames = (pixels[is_frame] - (centre := pixels[0] * 1.0)).reshape(len(lengths), -1)
    pairs: list[np.ndarray] = []
    for block in _blocks(np.flatnonzero(~is_frame)):
        products = (pixels[block] - centre).reshape(len(block), -1) @ frames.T
        nearest = (np.square(frames).sum(1) - 2 * products).argmin(1)
        pairs.extend(np.stack([cluster[is_frame][nearest], cluster[block]], 1))
    return pairs


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Return a label for each of `count` items, equal for items that a chain of `pairs` connects."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return connected_components(graph, directed=False)[1]


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _BLOCK] for start in range(0, len(array), _BLOCK))

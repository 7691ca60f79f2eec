"""Finds resized or re-saved copies of a photo, and similar images, by comparing thumbnails."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit_runtime.errors import UnreadableImage

# Up to this many images, every pair is compared. Beyond it, each image is compared with its likely matches.
MAX_EXHAUSTIVE = 30_000
_SIDE, _BLOCK, _THREADS, _SORT_ORDERS = 16, 512, 4, 8
# A copy that was resized or saved again differs by less than this share of its contrast, plus half a level.
_COPY_ERROR, _COPY_CORRELATION = 0.1, 0.99
# A larger cluster of near-identical images may be the frames of a fixed camera.
_SMALL_CLUSTER = 16


def thumbnails_of(split: Split) -> np.ndarray:
    """Return each image at 16 x 16 pixels. An unreadable image is black."""
    thumbnails = np.zeros((len(split), _SIDE, _SIDE, 3), np.uint8)

    def fill(index: int) -> None:
        with contextlib.suppress(UnreadableImage):
            image = split.image(index, 8 * _SIDE)
            thumbnails[index] = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))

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


def near_identical_clusters(thumbnails: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the indices in each cluster of near-identical images: first the small clusters, then the large ones."""
    pairs = [np.empty((0, 2), int)]
    for block in _blocks(correlated_pairs(thumbnails, _COPY_CORRELATION)):
        one, other = thumbnails[block.T]
        error = np.sqrt(np.square(one.astype(np.int32) - other).mean((1, 2, 3)))
        pairs.append(block[error <= _COPY_ERROR * one.mean(3).std((1, 2)) + 0.5])
    labels = components(len(thumbnails), np.concatenate(pairs))
    clusters = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    limit = min(_SMALL_CLUSTER, max(2, len(thumbnails) // 3))
    return [each for each in clusters if 1 < len(each) <= limit], [each for each in clusters if len(each) > limit]


def copies(split: Split, thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of each set of copies of one photo. A fixed camera's frames count as different photos."""
    small, large = near_identical_clusters(thumbnails)
    yield from small
    for cluster in large:
        sizes = [split.size(index) for index in cluster.tolist()]
        counts = Counter(sizes)
        usual = max(counts, key=lambda size: (counts[size], size))
        is_frame = np.array([size == usual for size in sizes])
        frames, resized = cluster[is_frame], cluster[~is_frame]
        # A camera writes all its frames at one size and quality, whereas copies differ in one or the other.
        lengths = np.array([split.source.size(split.files[index]) or 0 for index in frames.tolist()])
        if (abs(lengths - np.median(lengths)) <= 0.1 * lengths).sum() <= min(_SMALL_CLUSTER, len(cluster) // 2):
            yield cluster
            continue
        originals = thumbnails[frames].reshape(len(frames), -1) - (centre := thumbnails[frames[0]].ravel() * 1.0)
        for block in _blocks(resized):
            products = (thumbnails[block].reshape(len(block), -1) - centre) @ originals.T
            yield from np.stack([frames[(np.square(originals).sum(1) - 2 * products).argmin(1)], block], 1)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Return a label for each of `count` items, equal for items that a chain of `pairs` connects."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return connected_components(graph, directed=False)[1]


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _BLOCK] for start in range(0, len(array), _BLOCK))

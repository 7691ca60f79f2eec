"""Cuts a large image into overlapping tiles."""

import contextlib
import statistics
from collections.abc import Iterable, Iterator

from normvit.data.labels.dataset import Split
from normvit_runtime.errors import UnreadableImage


def draws(size: tuple[int, int], tile: int) -> float:
    """How many random tiles show as many pixels as the image has."""
    return max(size[0] / tile, 1) * max(size[1] / tile, 1)


def mean_draws(sizes: Iterable[tuple[int, int]], tile: int) -> float:
    return statistics.mean(draws(size, tile) for size in sizes)


def longest_side(images: Split) -> int:
    longest = 0
    for index in range(len(images)):
        with contextlib.suppress(UnreadableImage):
            longest = max(longest, *images.size(index))
    return longest


def draws_of(images: Split, tile: int) -> Iterator[float]:
    for index in range(len(images)):
        try:
            yield draws(images.size(index), tile)
        except UnreadableImage:  # Reported when a batch asks for it.
            yield 1

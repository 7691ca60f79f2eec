"""Counts the tiles that training draws from large images."""

import statistics
from collections.abc import Iterable, Iterator

from normvit.data.labels.dataset import Split
from normvit_runtime.errors import UnreadableImage


def draws(size: tuple[int, int], tile: int) -> float:
    """Return how many tiles it takes to show as many pixels as an image of this size has."""
    return max(size[0] / tile, 1) * max(size[1] / tile, 1)


def mean_draws(sizes: Iterable[tuple[int, int]], tile: int | None) -> float:
    """Return how many samples an epoch draws from an average image: one, if there are no tiles."""
    return statistics.mean(draws(size, tile) for size in sizes) if tile else 1


def sizes_of(images: Split) -> Iterator[tuple[int, int]]:
    """Yield each image's width and height, or (1, 1) if it is unreadable, which training reports."""
    for index in range(len(images)):
        try:
            yield images.size(index)
        except UnreadableImage:
            yield 1, 1

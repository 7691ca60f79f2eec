"""Caches a small data set's decoded images in memory. Results are the same with or without it."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import torch
from PIL import Image

from normvit_runtime.errors import UnreadableImage

_SAMPLES = 16
# Pillow holds RGB in four bytes, beside about this much for the object itself.
_OVERHEAD = 1000


class Samples(Protocol):
    """A sequence of images with a target each, such as a `Split`."""

    def __len__(self) -> int: ...

    def read(self, index: int, min_side: int | None, /) -> tuple[Image.Image, Any]: ...


class Reader:
    """Reads samples by index, through the cache. Images may be decoded smaller, down to `min_side`.

    Fill it before the loader's workers fork, so that they share one copy.
    """

    def __init__(self, split: Samples, min_side: int | None) -> None:
        self.split, self.min_side = split, min_side
        self._cached: list[tuple[Image.Image, Any] | None] = []

    def __call__(self, index: int) -> tuple[Image.Image, Any]:
        kept = self._cached[index] if index < len(self._cached) else None
        return kept or self.split.read(index, self.min_side)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the cache, of which each spawned worker would otherwise get a copy."""
        return vars(self) | {"_cached": []}

    def fill(self, budget: int) -> int:
        """Cache every image if a sample of them suggests that they fit in `budget` bytes. Return the bytes used."""
        count, used = len(self.split), 0
        sampled = [_bytes(self._read_or_none(index)) for index in range(0, count, -(-count // _SAMPLES)) if budget]
        if not budget or sum(sampled) / len(sampled) * count > budget:
            return 0
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while len(self._cached) < count and used < budget:
                part = list(pool.map(self._read_or_none, range(len(self._cached), min(count, len(self._cached) + 256))))
                self._cached += part
                used += sum(map(_bytes, part))
        return used

    def _read_or_none(self, index: int) -> tuple[Image.Image, Any] | None:
        try:
            return self.split.read(index, self.min_side)
        except UnreadableImage:  # Reported when a batch asks for it.
            return None


def _bytes(sample: tuple[Image.Image, Any] | None) -> int:
    if sample is None:
        return 0
    return 4 * sample[0].width * sample[0].height + getattr(sample[1], "nbytes", 0) + _OVERHEAD

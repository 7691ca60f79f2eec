"""Keeps a small data set decoded in memory. It changes the speed and never a pixel."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import torch
from PIL import Image

from normvit_runtime.errors import UnreadableImage

_SAMPLES = 16
# Pillow holds RGB in four bytes, beside about this much for the object itself.
_OVERHEAD = 1000


class Samples(Protocol):
    """Images with a target each. A `Split` is one."""

    def __len__(self) -> int: ...

    def read(self, index: int, min_side: int | None, /) -> tuple[Image.Image, Any]: ...


class Reader:
    """Reads images, reduced to no less than `min_side`. Filled before workers fork, so that they share one copy."""

    def __init__(self, split: Samples, min_side: int | None) -> None:
        self.split, self.min_side = split, min_side
        self._kept: list[tuple[Image.Image, Any] | None] = []

    def __call__(self, index: int) -> tuple[Image.Image, Any]:
        kept = self._kept[index] if index < len(self._kept) else None
        return kept or self.split.read(index, self.min_side)

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned, not forked, would get a whole copy of its own."""
        return vars(self) | {"_kept": []}

    def fill(self, budget: int) -> int:
        """Decode everything if it seems to fit in `budget` bytes. Returns the bytes used."""
        count, used = len(self.split), 0
        sampled = [_bytes(self._try(index)) for index in range(0, count, -(-count // _SAMPLES)) if budget]
        if not budget or sum(sampled) / len(sampled) * count > budget:
            return 0
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while len(self._kept) < count and used < budget:
                part = list(pool.map(self._try, range(len(self._kept), min(count, len(self._kept) + 256))))
                self._kept += part
                used += sum(map(_bytes, part))
        return used

    def _try(self, index: int) -> tuple[Image.Image, Any] | None:
        try:
            return self.split.read(index, self.min_side)
        except UnreadableImage:  # Reported when a batch asks for it.
            return None


def _bytes(sample: tuple[Image.Image, Any] | None) -> int:
    if sample is None:
        return 0
    return 4 * sample[0].width * sample[0].height + getattr(sample[1], "nbytes", 0) + _OVERHEAD

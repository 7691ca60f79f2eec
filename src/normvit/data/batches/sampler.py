"""Which images each rank takes at each step. A function of (seed, step) alone, so the step is all there is to save."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest(), "little")


def turns(classes: np.ndarray) -> np.ndarray:
    """How many of its own class come before each item. Sorted by this, the classes take turns."""
    by_class, before = np.argsort(classes, kind="stable"), np.empty(len(classes), int)
    before[by_class] = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    return before


class MicroBatch(NamedTuple):
    """One micro-batch. `share` is its part of the step's images, and each image has its own seed."""

    indices: list[int]
    seeds: list[int]
    share: float


@dataclass(frozen=True)
class Sampler:
    """An epoch's last batch is filled from the start of its shuffle, so every step has the same size."""

    images: int
    batch_size: int
    micro_batch_size: int
    seed: int
    rank: int = 0
    ranks: int = 1
    # Where an epoch is not each image once: its `images` draws are shared among the images in these proportions.
    repeats: np.ndarray | None = None

    @property
    def step_size(self) -> int:
        return max(min(self.batch_size, self.images), self.ranks)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.images // self.step_size)

    @property
    def accumulation(self) -> int:
        # Every rank needs an image in every turn, even where that takes it one over its limit.
        return min(-(-self.step_size // (self.ranks * self.micro_batch_size)), self.step_size // self.ranks)

    def micro_batches(self, first_step: int, last_step: int) -> Iterator[MicroBatch]:
        """This rank's micro-batches, `accumulation` to a step."""
        shuffled_for, shuffle = -1, np.empty(0, int)
        parts = np.array_split(np.arange(self.step_size), self.accumulation * self.ranks)[self.rank :: self.ranks]
        for step in range(first_step, last_step):
            epoch, within = divmod(step, self.steps_per_epoch)
            if epoch != shuffled_for:
                shuffled_for, shuffle = epoch, self._order(epoch)
            for slots in parts:
                indices = shuffle[(within * self.step_size + slots) % self.images].tolist()
                seeds = [derive_seed(self.seed, "image", step, slot) for slot in slots.tolist()]
                yield MicroBatch(indices, seeds, len(slots) / self.step_size)

    def _order(self, epoch: int) -> np.ndarray:
        # RandomState's stream is frozen across NumPy's versions; Generator's is not.
        generator = np.random.RandomState(derive_seed(self.seed, "order", epoch))
        shuffle = generator.permutation(self.images)
        if self.repeats is None:
            return shuffle
        # Systematic sampling: an image that is due 2.3 times is drawn two or three times, never none or six.
        images = generator.permutation(len(self.repeats))
        ends = np.cumsum(self.repeats[images])
        points = (shuffle + generator.random_sample()) * (ends[-1] / self.images)
        return images[np.searchsorted(ends[:-1], points, side="right")]

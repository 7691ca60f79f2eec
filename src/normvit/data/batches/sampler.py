"""Picks each rank's images for each step, from the seed and the step alone, so that runs resume exactly."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


def derive_seed(*parts: object) -> int:
    """Hash any values into a 32-bit seed that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest(), "little")


def rank_within_class(classes: np.ndarray) -> np.ndarray:
    """Return, for each item, how many earlier items have its class. Sorting by this interleaves the classes."""
    by_class, before = np.argsort(classes, kind="stable"), np.empty(len(classes), int)
    before[by_class] = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    return before


class MicroBatch(NamedTuple):
    """The images of one forward pass, each one's augmentation seed, and their share of the step's images."""

    indices: list[int]
    seeds: list[int]
    share: float
    step: int = 0


@dataclass(frozen=True)
class Sampler:
    """Shuffles each epoch and splits it into steps, ranks and micro-batches.

    An epoch's last batch is filled from the start of its shuffle, so every step has the same size.
    """

    images: int
    batch_size: int
    micro_batch_size: int
    seed: int
    rank: int = 0
    ranks: int = 1
    # Each image's relative chance among an epoch's `images` draws. None draws each image once.
    repeats: np.ndarray | None = None

    @property
    def step_size(self) -> int:
        """The number of images in one optimizer step, over all ranks."""
        return max(min(self.batch_size, self.images), self.ranks)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.images // self.step_size)

    @property
    def accumulation(self) -> int:
        """The number of micro-batches that each rank runs in one step."""
        # No micro-batch may be empty, even where that makes them larger than `micro_batch_size`.
        return min(-(-self.step_size // (self.ranks * self.micro_batch_size)), self.step_size // self.ranks)

    def micro_batches(self, first_step: int, last_step: int) -> Iterator[MicroBatch]:
        """Yield this rank's micro-batches from `first_step` up to `last_step`, which is excluded."""
        shuffled_for, shuffle = -1, np.empty(0, int)
        parts = np.array_split(np.arange(self.step_size), self.accumulation * self.ranks)[self.rank :: self.ranks]
        for step in range(first_step, last_step):
            epoch, within = divmod(step, self.steps_per_epoch)
            if epoch != shuffled_for:
                shuffled_for, shuffle = epoch, self._order(epoch)
            for slots in parts:
                indices = shuffle[(within * self.step_size + slots) % self.images].tolist()
                seeds = [derive_seed(self.seed, "image", step, slot) for slot in slots.tolist()]
                yield MicroBatch(indices, seeds, len(slots) / self.step_size, step)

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

"""Makes batches, in this process or in workers, with the same result either way."""

import random
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from normvit.data.batches.cache import Reader
from normvit.data.batches.sampler import MicroBatch, derive_seed
from normvit_runtime.errors import UnreadableImage

_MAX_REPLACEMENTS = 100
# A run ends on whole images, like those that the model will see.
_SHARE_OF_RUN_WITH_MOSAICS = 0.75
# Windows cannot fork, and on macOS the system's libraries may crash after it.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class Augmentation(Protocol):
    """Randomly transforms one training sample, and collates such samples into a batch.

    It may use the global random generators, which are seeded for each image and each batch.
    """

    min_side: int | None

    def __call__(self, image: Image.Image, target: Any) -> Any: ...

    def collate(self, samples: list[Any]) -> Any: ...


class TrainingBatch(NamedTuple):
    """A collated micro-batch (None if no image was readable), its share of the step's images, and any read errors."""

    content: Any
    share: float
    unreadable: list[str]
    # How long it took to make.
    seconds: float = 0.0


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def generators_restored() -> Iterator[None]:
    """Restore the global random state of Python, NumPy and torch on leaving the block."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


class TrainingBatches(Dataset[TrainingBatch]):
    """Reads, augments and collates the micro-batch that it is indexed with.

    An unreadable image is replaced by another, so that every rank keeps its share of the step. `mosaic` is
    the chance that a sample is made of four images, by the augmentation's method `mosaic`.
    """

    def __init__(self, read: Reader, augmentation: Augmentation, mosaic: float = 0.0, total_steps: int = 0) -> None:
        self.read = read
        self.augmentation: Any = augmentation
        self.mosaic, self.mosaic_steps = mosaic, _SHARE_OF_RUN_WITH_MOSAICS * total_steps

    def __getitem__(self, micro_batch: MicroBatch) -> TrainingBatch:
        samples, started = [], time.monotonic()
        unreadable: list[str] = []
        for index, seed in zip(micro_batch.indices, micro_batch.seeds, strict=True):
            indices = [index, *self._mosaic_partners(seed, micro_batch.step)]
            sources = [self._read_or_replace(index, seed, unreadable) for index in indices]
            if not all(sources):
                return TrainingBatch(None, micro_batch.share, unreadable)
            seed_generators(seed)
            samples.append(self.augmentation.mosaic(sources) if len(sources) > 1 else self.augmentation(*sources[0]))
        seed_generators(derive_seed(micro_batch.seeds[0], "batch"))
        content = self.augmentation.collate(samples)
        return TrainingBatch(content, micro_batch.share, unreadable, time.monotonic() - started)

    def _mosaic_partners(self, seed: int, step: int) -> list[int]:
        """Return the indices of the three images that share a mosaic with this sample, or [] for no mosaic."""
        if step >= self.mosaic_steps or derive_seed(seed, "mosaic") >= self.mosaic * 2**32:
            return []
        return [derive_seed(seed, "mosaic", part) % len(self.read.split) for part in range(3)]

    def _read_or_replace(self, index: int, seed: int, unreadable: list[str]) -> Any:
        """Return an image and its target, or None if no replacement can be read either. Errors go to `unreadable`."""
        for attempt in range(_MAX_REPLACEMENTS):
            try:
                return self.read(index)
            except UnreadableImage as error:
                unreadable.append(str(error))
                index = derive_seed(seed, attempt) % len(self.read.split)
        return None


@contextmanager
def loading(batches: Any, requests: Iterable[Any], workers: int, pin: bool = False) -> Iterator[Iterator[Any]]:
    """Yield an iterator of `batches[request]` for each request in order, computed by `workers` processes."""
    if not workers:
        yield (batches[request] for request in requests)
        return
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pin,
        worker_init_fn=_leave_signals_to_the_trainer,
        multiprocessing_context=_START_METHOD,
    )
    iterator: Any = iter(loader)
    try:
        yield iterator
    finally:
        # The workers ignore SIGTERM, so they cannot be left for the interpreter's exit to stop.
        iterator._shutdown_workers()
        for worker in iterator._workers:
            worker.kill()


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_trainer(_: int) -> None:
    """Ignore SIGINT and SIGTERM in a worker, since the trainer needs its batches to finish the step."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

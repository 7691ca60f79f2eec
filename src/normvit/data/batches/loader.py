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
    """A collated micro-batch (None if no image could be read), its share of the step, and any read errors."""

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

    An unreadable image is replaced by another, so that every rank keeps its share of the step.
    """

    def __init__(self, read: Reader, augmentation: Augmentation) -> None:
        self.read, self.augmentation = read, augmentation

    def __getitem__(self, micro_batch: MicroBatch) -> TrainingBatch:
        samples, unreadable, started = [], [], time.monotonic()
        for index, seed in zip(micro_batch.indices, micro_batch.seeds, strict=True):
            for attempt in range(_MAX_REPLACEMENTS):
                try:
                    image, target = self.read(index)
                except UnreadableImage as error:
                    unreadable.append(str(error))
                    index = derive_seed(seed, attempt) % len(self.read.split)
                    continue
                seed_generators(seed)
                samples.append(self.augmentation(image, target))
                break
            else:
                return TrainingBatch(None, micro_batch.share, unreadable)
        seed_generators(derive_seed(micro_batch.seeds[0], "batch"))
        content = self.augmentation.collate(samples)
        return TrainingBatch(content, micro_batch.share, unreadable, time.monotonic() - started)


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

"""Warns, once, when training spends much of its time waiting for the data loader."""

import time
from collections.abc import Iterator

from normvit.data.batches.loader import TrainingBatch
from normvit_runtime.console import warn

_SECONDS_WATCHED, _MOST_WAITING = 60, 0.4


class LoaderWatch:
    """Measures how long training waits for batches."""

    def __init__(self, images_per_step: int, workers: int) -> None:
        self.images_per_step, self.workers = images_per_step, workers
        self._steps, self._warned = 0, False
        self._total = self._waited = self._making = self._images = 0.0

    def timed(self, batches: Iterator[TrainingBatch], count: int) -> Iterator[TrainingBatch]:
        """Yield the next `count` batches, timing the waits. The first step is left out, as workers are starting."""
        self._steps += 1
        for _ in range(count):
            started = time.monotonic()
            batch = next(batches)
            if self._steps > 1:
                self._waited += time.monotonic() - started
                self._making += batch.seconds
                self._images += batch.share * self.images_per_step
            yield batch

    def end_step(self, seconds: float) -> None:
        """Add a step's duration, and warn if too much of the time so far went on waiting."""
        self._total += seconds * (self._steps > 1)
        if self._warned or self._total < _SECONDS_WATCHED or self._waited < _MOST_WAITING * self._total:
            return
        self._warned = True
        makers = f"each of {self.workers} workers" if self.workers else "with no workers, the trainer"
        warn(
            f"this run waits for images {self._waited / self._total:.0%} of the time: {makers} prepares "
            f"{self._images / max(self._making, 1e-9):,.0f} a second. If there are cores to spare, raise --workers; "
            "or raise --cache-mb, or store the images smaller",
            from_any_rank=True,
        )

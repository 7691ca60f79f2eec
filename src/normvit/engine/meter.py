"""Shows speed and time left: as a bar on a terminal, as a line now and then in a log."""

import logging
import sys
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from normvit_runtime.console import logger, say

_SECONDS_BETWEEN_LINES = 30


class Meter:
    """The progress display of a training run."""

    def __init__(self, first_step: int, total_steps: int, images_per_step: int, shown: bool) -> None:
        self.first, self.total, self.images_per_step = first_step, total_steps, images_per_step
        self.step, self.started = first_step, time.monotonic()
        self._last_line, self._steps, self._seconds = self.started, 0, 0.0
        self._live = shown and sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("starting", total=total_steps, completed=first_step)

    def __enter__(self) -> "Meter":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    @property
    def images_per_second(self) -> float:
        """The training speed in this epoch so far, without validation."""
        return self._steps * self.images_per_step / self._seconds if self._seconds else 0.0

    def pace(self) -> str:
        """Return the speed and the estimated time left, as text."""
        left = (time.monotonic() - self.started) / max(self.step - self.first, 1) * (self.total - self.step)
        return f"{self.images_per_second:,.0f} images/s  {timedelta(seconds=round(left))} left"

    def advance(self, label: str, loss: float, seconds: float) -> None:
        """Count a step that took `seconds`, and show it."""
        self.step, self._steps, self._seconds = self.step + 1, self._steps + 1, self._seconds + seconds
        text = f"{label}  loss {loss:.3f}  {self.pace()}"
        if self._live:
            self._bar.update(self._task, completed=self.step, description=text)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            say(f"  {text}  (step {self.step:,} of {self.total:,})")

    def end_epoch(self, text: str) -> None:
        say(f"{text}  {self.pace()}" if self.step else text)
        self._last_line, self._steps, self._seconds = time.monotonic(), 0, 0.0

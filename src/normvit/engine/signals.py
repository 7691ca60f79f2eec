"""Turns SIGTERM and Ctrl-C into a request that the loop honours between steps."""

import signal
import threading
import time
from typing import Any

# Launchers pass on a signal that the whole process group also got, so a quick repeat means nothing.
_REPEAT_SECONDS = 3


class StopRequest:
    """A context that records SIGINT or SIGTERM instead of exiting. A later Ctrl-C still interrupts at once."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._since = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def is_requested(self) -> bool:
        return bool(self.signal_number)

    def _handle(self, number: int, _: object) -> None:
        if not self.signal_number:
            self.signal_number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _REPEAT_SECONDS:
            raise KeyboardInterrupt

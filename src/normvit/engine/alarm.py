"""Ends every rank when one fails. gloo notices by itself, but NCCL would wait for its whole timeout."""

import contextlib
import os
import threading
from typing import Any

from normvit_runtime.console import logger, printable

_COUNT, _REASON = "normvit/errors", "normvit/last error"
_POLL_SECONDS, _GRACE_SECONDS = 2.0, 15.0


class Alarm:
    """Reports a rank's error to the others, and exits this process when another reports one.

    It uses the ranks' key-value store, which answers even while a collective hangs.
    """

    def __init__(self, store: Any) -> None:
        # A connection of its own, as the main thread may be blocked on the other.
        self._store, self._closed = store.clone(), threading.Event()
        # A store outlives a job that torchrun restarts.
        self._earlier = self._store.add(_COUNT, 0)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def sound(self, reason: str) -> None:
        """Tell the other ranks that this one has failed."""
        with contextlib.suppress(RuntimeError):  # The store's host has gone, which the others see too.
            self._store.set(_REASON, printable(reason))
            self._store.add(_COUNT, 1)

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        try:
            while self._store.add(_COUNT, 0) == self._earlier:
                if self._closed.wait(_POLL_SECONDS):
                    return
            reason = self._store.get(_REASON).decode()
        except RuntimeError:
            reason = "The first rank has died."
        # Most errors reach every rank by themselves. No exception can reach a thread that waits for the GPU.
        if not self._closed.wait(_GRACE_SECONDS):
            logger.error(f"{reason} This job ends. Run the same command again to resume.")
            os._exit(2)

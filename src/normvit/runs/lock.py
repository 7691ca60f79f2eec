"""Locks a run folder, so that only one job writes to it. The system releases the lock if that job dies."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError

NAME = ".lock"
_held: set[Path] = set()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder if needed and hold its lock. Raise at once if another job has it."""
    busy = NormvitError(f"Another job is using {folder}. Wait for it, stop it, or choose another --out.")
    path = folder.resolve() / NAME
    if path in _held:
        raise busy
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    except OSError as error:
        raise NormvitError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    with file:
        try:
            _acquire(file.fileno())
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise busy from None
            warn(f"this file system has no locks, so nothing keeps a second job out of {folder}")
        _held.add(path)
        try:
            yield
        finally:
            _held.discard(path)


def _acquire(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        # Not flock, as filelock uses: loader workers would inherit that, and hold it after their trainer is killed.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

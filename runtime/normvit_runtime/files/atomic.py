"""Atomic file writes: a file is replaced whole, or left as it was."""

import contextlib
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from normvit_runtime.errors import NormvitError

PARTIAL = ".partial"
MAX_NAME_BYTES = 255
_WINDOWS_RETRY_SECONDS = 10


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block ends without an error."""
    name = os.fsencode(path.name)
    is_long = len(name) + len(PARTIAL) >= MAX_NAME_BYTES
    partial = path.parent / f".{hashlib.sha256(name).hexdigest() if is_long else path.name}{PARTIAL}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _rename(partial, path)
    except OSError as error:
        raise NormvitError(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are intact. "
            "Make room, fix the path or close what has it open, then run the same command again."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    # The rename itself must reach the disk before an older checkpoint is deleted. Not every system allows this.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _rename(partial: Path, path: Path) -> None:
    """Rename a file, retrying on Windows, which refuses while a virus scanner or a viewer has `path` open."""
    deadline = time.monotonic() + _WINDOWS_RETRY_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(0.05)
    partial.replace(path)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, f"{json.dumps(value, indent=2)}\n".encode())

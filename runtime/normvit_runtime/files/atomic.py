"""File writes that either happen whole or leave what was there."""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from normvit_runtime.errors import NormvitError

PARTIAL = ".partial"
_SECONDS_FOR_READERS = 10


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise NormvitError(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are intact. "
            "Make room, fix the path or close what has it open, then run the same command again."
        ) from error
    # The rename itself must reach the disk before an older checkpoint is deleted. Not every system allows this.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replace(partial: Path, path: Path) -> None:
    """Windows replaces no file that another program has open, as a virus scanner or a viewer does for a moment."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(0.05)
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, f"{json.dumps(value, indent=2)}\n".encode())

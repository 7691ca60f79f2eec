"""Reads a whole file's bytes or JSON, within stated limits."""

import json
import os
from pathlib import Path
from typing import Any

from normvit_runtime.errors import NormvitError

MAX_BYTES = 1 << 30
MAX_JSON_CONTAINERS = 20_000_000
MAX_JSON_VALUES = 150_000_000


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if not path.is_file():
            raise NormvitError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
        check_size(path, path.stat().st_size, limit)
        return path.read_bytes()
    except OSError as error:
        raise NormvitError(f"Cannot read {path}: {error.strerror}.") from error


def check_size(path: str | os.PathLike[str], size: int, limit: int) -> None:
    if size > limit:
        raise NormvitError(f"{path} has {size / 2**20:,.0f} MiB; the limit for such a file is {limit >> 20:,} MiB.")


def read_json(path: Path, limit: int = MAX_BYTES) -> Any:
    return parse_json(read_bytes(path, limit), path)


def parse_json(content: str | bytes, path: str | os.PathLike[str]) -> Any:
    marks: Any = "[{," if isinstance(content, str) else b"[{,"
    lists, objects, commas = map(content.count, marks)
    # A file of empty brackets takes twenty times its size once parsed, so a limit on bytes is not enough.
    if lists + objects > MAX_JSON_CONTAINERS or commas > MAX_JSON_VALUES:
        raise NormvitError(
            f"{path} is over the limit of {MAX_JSON_CONTAINERS // 10**6} million lists and objects, or of "
            f"{MAX_JSON_VALUES // 10**6} million values. Split it."
        )
    try:
        return json.loads(content)
    except MemoryError:
        raise NormvitError(
            f"{path} does not fit in memory, where JSON takes up to ten times its size. Split it."
        ) from None
    except RecursionError:
        raise NormvitError(f"{path} is nested too deeply; the limit is a few hundred levels.") from None
    except UnicodeDecodeError as error:
        raise NormvitError(f"{path} is not Unicode text at byte {error.start}. Save it as UTF-8.") from None
    except ValueError as error:
        raise NormvitError(f"{path} is not valid JSON: {error}.") from None

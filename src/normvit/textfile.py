"""Reads text as editors and spreadsheets save it, within stated limits."""

import codecs
import json
from pathlib import Path
from typing import Any

from normvit.errors import NormvitError

MAX_BYTES = 1 << 30
MAX_JSON_CONTAINERS = 20_000_000
MAX_JSON_VALUES = 150_000_000

# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if not path.is_file():
            raise NormvitError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
        if (size := path.stat().st_size) > limit:
            raise NormvitError(f"{path} has {size / 2**20:,.0f} MiB; the limit for such a file is {limit >> 20:,} MiB.")
        return path.read_bytes()
    except OSError as error:
        raise NormvitError(f"Cannot read {path}: {error.strerror}.") from error


def encoding_of(content: bytes) -> str:
    """The Unicode encoding that the first bytes show, or else UTF-8 if it fits, or else Windows-1252."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    even, odd = content[0:400:2].count(0), content[1:400:2].count(0)
    if max(even, odd) > len(content[:400]) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    try:
        content.isascii() or content.decode()
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def decode(content: bytes, encoding: str, path: Path) -> str:
    try:
        return content.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        raise NormvitError(f"{path} is not {encoding} text at byte {error.start}. Save it as UTF-8.") from None


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    content = read_bytes(path, limit)
    return decode(content, encoding_of(content), path)


def read_json(path: Path, limit: int = MAX_BYTES) -> Any:
    text = read_text(path, limit)
    # Parsed, a file of empty brackets takes twenty times its size, so bytes alone do not bound the memory.
    if text.count("[") + text.count("{") > MAX_JSON_CONTAINERS or text.count(",") > MAX_JSON_VALUES:
        raise NormvitError(
            f"{path} is over the limit of {MAX_JSON_CONTAINERS // 10**6} million lists and objects, or of "
            f"{MAX_JSON_VALUES // 10**6} million values. Split it."
        )
    try:
        return json.loads(text)
    except MemoryError:
        raise NormvitError(
            f"{path} does not fit in memory, where JSON takes up to ten times its size. Split it."
        ) from None
    except RecursionError:
        raise NormvitError(f"{path} is nested too deeply; the limit is a few hundred levels.") from None
    except ValueError as error:
        raise NormvitError(f"{path} is not valid JSON: {error}.") from None

"""Decodes text files, in a given or a detected encoding."""

import codecs
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import chardet

from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import MAX_BYTES, read_bytes

# A short file fits many code pages, so only the common ones are tried.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*_UNICODE, "cp1250", "cp1251", "cp1252", "cp932", "gb18030", "cp949")


class Text(NamedTuple):
    """Decoded text, and the encoding that it was in."""

    text: str
    encoding: str


def decode(
    content: bytes, path: str | os.PathLike[str], encoding: str | None = None, among: Iterable[str] = _ENCODINGS
) -> Text:
    """Decode bytes in `encoding`, or else in the one `among` these that fits best. `path` is for the error."""
    found = encoding or chardet.detect(content, include_encodings=among, max_bytes=len(content) + 1)["encoding"]
    try:
        return Text(content.decode(found or "").lstrip("\ufeff"), codecs.lookup(found or "").name)
    except (UnicodeError, LookupError):
        raise NormvitError(f"{path} is not text in {encoding or 'a usual encoding'}. Save it as UTF-8.") from None


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Read a text file of at most `limit` bytes, detecting its encoding."""
    return decode(read_bytes(path, limit), path).text

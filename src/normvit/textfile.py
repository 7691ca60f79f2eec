"""Reads text as editors and spreadsheets save it, within stated limits."""

import codecs
import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from normvit.errors import NormvitError

MAX_BYTES = 1 << 30
MAX_JSON_CONTAINERS = 20_000_000
MAX_JSON_VALUES = 150_000_000

# Among all the code pages there are, a short file fits many.
_USUAL_ENCODINGS = "ascii utf_8 utf_16 utf_16_le utf_16_be utf_32 cp1252 cp1251 cp932 gb18030 cp949".split()  # noqa: SIM905


class Text(NamedTuple):
    text: str
    encoding: str

    @property
    def is_unicode(self) -> bool:
        """If not, the bytes cannot prove which code page they are in."""
        return self.encoding.startswith(("ascii", "utf"))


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


def decode(content: bytes, path: str | os.PathLike[str], encoding: str | None = None) -> Text:
    """The text in `encoding`, or else in the usual encoding that fits best. `path` is for the message."""
    tried = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else _USUAL_ENCODINGS
    fitting = charset_normalizer.from_bytes(content, cp_isolation=tried, threshold=math.inf)
    # The library ranks by how much a text is like prose, and names and numbers are not. UTF-8 never fits by chance.
    utf8 = [one for one in fitting if "utf_8" in one.could_be_from_charset and "\0" not in str(one)]
    best = min(utf8 or fitting, key=lambda one: (one.chaos, -one.coherence, one.encoding != "cp1252"), default=None)
    if best is None:
        raise NormvitError(f"{path} is not text in {encoding or 'a usual encoding'}. Save it as UTF-8.")
    return Text(str(best).lstrip("\ufeff"), best.encoding)


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    return decode(read_bytes(path, limit), path).text


def read_json(path: Path, limit: int = MAX_BYTES) -> Any:
    return parse_json(read_bytes(path, limit), path)


def parse_json(content: str | bytes, path: str | os.PathLike[str]) -> Any:
    marks: Any = "[{," if isinstance(content, str) else b"[{,"
    lists, objects, commas = map(content.count, marks)
    # Parsed, a file of empty brackets takes twenty times its size, so bytes alone do not bound the memory.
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

"""Reads text as editors and spreadsheets save it, within stated limits."""

import codecs
import math
import os
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import (
    MAX_BYTES,
    read_bytes,
)

# Among all the code pages there are, a short file fits many.
_USUAL_ENCODINGS = "ascii utf_8 utf_16 utf_16_le utf_16_be utf_32 cp1252 cp1251 cp932 gb18030 cp949".split()  # noqa: SIM905


class Text(NamedTuple):
    text: str
    encoding: str

    @property
    def is_unicode(self) -> bool:
        """If not, the bytes cannot prove which code page they are in."""
        return self.encoding.startswith(("ascii", "utf"))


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

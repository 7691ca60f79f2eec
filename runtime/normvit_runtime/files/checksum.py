"""A SHA-256 stored inside the file that it covers, so that every copy of the file can be verified."""

import hashlib

_MARK = b"normvit-sha256:"
_DIGITS = 64
# A writer puts this text wherever its format has room, and `sealed` fills it in.
BLANK = _MARK.decode() + "0" * _DIGITS


def sealed(content: bytes) -> bytes:
    """Return `content` with its BLANK replaced by the SHA-256 of the whole, the blank included."""
    return content.replace(BLANK.encode(), _MARK + hashlib.sha256(content).hexdigest().encode(), 1)


def is_intact(content: bytes, if_unsealed: bool = True) -> bool:
    """Return whether a file matches its checksum, or `if_unsealed` for a file that has none (format 1)."""
    if (mark := content.find(_MARK)) < 0:
        return if_unsealed
    start, view = mark + len(_MARK), memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(b"0" * _DIGITS)
    digest.update(view[start + _DIGITS :])
    return digest.hexdigest().encode() == content[start : start + _DIGITS]

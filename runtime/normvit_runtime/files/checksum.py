"""A checksum that a file carries inside itself, so that one rename replaces both, and any copy has it."""

import hashlib

_MARK = b"normvit-sha256:"
_DIGITS = 64
# A writer puts this text wherever its format has room, and `sealed` fills it in.
BLANK = _MARK.decode() + "0" * _DIGITS


def sealed(content: bytes) -> bytes:
    """With its blank filled in by the SHA-256 of all of `content`, the blank included."""
    return content.replace(BLANK.encode(), _MARK + hashlib.sha256(content).hexdigest().encode(), 1)


def is_intact(content: bytes) -> bool:
    """A file with no checksum, such as one of format 1, passes."""
    if (mark := content.find(_MARK)) < 0:
        return True
    start, view = mark + len(_MARK), memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(b"0" * _DIGITS)
    digest.update(view[start + _DIGITS :])
    return digest.hexdigest().encode() == content[start : start + _DIGITS]

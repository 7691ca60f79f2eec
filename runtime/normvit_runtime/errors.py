"""Errors that the user can fix, and that predicting can raise."""

import difflib
from collections.abc import Iterable


class NormvitError(Exception):
    """A mistake in the input or the set-up. The message names the cause and the remedy."""


class UnreadableImage(NormvitError):
    """A file that cannot be decoded as an image."""


class OutOfMemory(NormvitError):
    """The device or the machine has too little memory."""

    # A micro-batch size with which a run may go on by itself.
    smaller: int | None = None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known words, with a leading space, or nothing."""
    nearest = difflib.get_close_matches(word.lower().replace("-", "_"), list(known), n=3)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""

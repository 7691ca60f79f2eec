"""The errors that a user can mend."""

import difflib
from collections.abc import Iterable


class NormvitError(Exception):
    """A mistake in the input or the set-up. The message names the cause and the remedy."""


class UnreadableImage(NormvitError):
    """A file that cannot be decoded as an image."""


class BackendError(NormvitError, RuntimeError):
    """A backend that was asked for by name cannot run."""


class NoPretrainedWeights(NormvitError, RuntimeError):
    """Weights were asked for that do not exist or cannot be fetched."""


class OutOfMemory(NormvitError):
    """The device or the machine has too little memory."""

    # A micro-batch size with which a run may go on by itself.
    smaller: int | None = None


class Diverged(NormvitError):
    """The loss stayed NaN or infinite."""


class LostRank(NormvitError):
    """Another process of the job died or stopped answering."""


class Interrupted(Exception):
    """Training saved its state and stopped on a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        return self.args[0]


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known words, with a leading space, or nothing."""
    nearest = difflib.get_close_matches(word.lower().replace("-", "_"), list(known), n=3)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""

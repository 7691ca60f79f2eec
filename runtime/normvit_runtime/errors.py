"""The exceptions for problems that the user can fix."""

import difflib
import importlib.util
from collections.abc import Iterable


class NormvitError(Exception):
    """A mistake in the input or the set-up. The message names the cause and the remedy."""


class UnreadableImage(NormvitError):
    """A file that cannot be decoded as an image."""


class OutOfMemory(NormvitError):
    """The device or the machine has too little memory."""

    # A smaller micro-batch size with which training can retry.
    smaller: int | None = None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known words nearest to a misspelt one, or "" if none is near."""
    nearest = difflib.get_close_matches(word.lower().replace("-", "_"), list(known), n=3)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""


def require_extra(extra: str, *packages: str) -> None:
    """Raise unless these packages of an optional extra are installed."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise NormvitError(f"This needs normvit's {extra} extra. Install it, or: pip install {' '.join(missing)}")

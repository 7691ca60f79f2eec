"""How a data set is read: what the user said, and what the files settled. A run stores it."""

import codecs
import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Literal

from normvit_runtime.errors import NormvitError
from normvit_runtime.images.pixels import Decoding

MASK_VALUES = 1 << 16
# For --ignore-index: every value is a class.
NOTHING = -1

Channel = Literal["value", "grey", "colour", "alpha"]


@dataclass(frozen=True)
class MaskMeaning:
    """What the values of a set's masks stand for. A colour is the number 0xRRGGBB."""

    # Where the shapes are: in the stored values (a palette's indices), or in what is seen.
    channel: Channel
    # Each class's value, and its name.
    values: tuple[int, ...]
    names: tuple[str, ...]
    ignored: tuple[int, ...] = ()
    # Whether a value in between is taken for the nearest, as soft edges and JPEG need.
    nearest: bool = False
    # Whether any pixel was ignored.
    ignored_seen: bool = False


@dataclass(frozen=True)
class ReadOptions:
    # The name of one of FORMATS.
    format: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    # Of label files and class lists.
    encoding: str | None = None
    ignore_index: int | None = None
    # Images stay on one side of a hold-out if they share a value in this column, or the part of their name that
    # this regular expression captures, or if their thumbnails correlate at least this much.
    group_column: str | None = None
    group_pattern: str | None = None
    group_similar: float | None = None
    # Settled by the training data, and then kept for any other.
    decoding: Decoding | None = None
    masks: MaskMeaning | None = None
    # The run is older than this record. Its data is read by the rules that it was trained under.
    legacy: bool = False

    def updated(self, **options: Any) -> "ReadOptions":
        """With those of the options that are not None."""
        return dataclasses.replace(self, **{name: value for name, value in options.items() if value is not None})

    def check(self) -> None:
        if self.ignore_index is not None and not NOTHING <= self.ignore_index < MASK_VALUES:
            raise NormvitError(f"--ignore-index must be a mask value from 0 to {MASK_VALUES - 1}, or -1 for none.")
        if self.group_similar is not None and not 0 < self.group_similar <= 1:
            raise NormvitError("--group-similar is a correlation, above 0 and at most 1. Try 0.95.")
        try:
            re.compile(self.group_pattern or "")
            codecs.lookup(self.encoding or "utf-8")
        except re.error as error:
            raise NormvitError(f"--group-pattern is no regular expression: {error}.") from None
        except LookupError:
            raise NormvitError(f"--encoding {self.encoding} is unknown. Try cp1252, shift_jis or gbk.") from None

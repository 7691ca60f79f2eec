"""The options that a data set is read with. A run stores them, to read its data the same way again."""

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
    """The class that each value in a data set's masks stands for. A colour is the number 0xRRGGBB."""

    # What is read from a mask: its stored values (a palette's indices), or its grey level, colour or alpha.
    channel: Channel
    # Each class's value, and its name.
    values: tuple[int, ...]
    names: tuple[str, ...]
    ignored: tuple[int, ...] = ()
    # Whether any other value counts as the nearest class's, as soft edges and JPEG masks need.
    nearest: bool = False
    # Whether any pixel was ignored.
    ignored_seen: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """The user's flags for reading a data set, and what was inferred from its files."""

    # The name of one of FORMATS.
    format: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    # The text encoding of label files and class lists.
    encoding: str | None = None
    ignore_index: int | None = None
    # Images stay on one side of a hold-out if they share a value in this column, or the part of their name that
    # this regular expression captures, or if their thumbnails correlate at least this much.
    group_column: str | None = None
    group_pattern: str | None = None
    group_similar: float | None = None
    # Inferred from the training data, and then used for any other data.
    decoding: Decoding | None = None
    masks: MaskMeaning | None = None

    def updated(self, **options: Any) -> "ReadOptions":
        """Return a copy with these options replaced. Options that are None are ignored."""
        return dataclasses.replace(self, **{name: value for name, value in options.items() if value is not None})

    def check(self) -> None:
        """Raise if an option has an invalid value."""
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

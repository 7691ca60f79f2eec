"""What the user says about how a data set is to be read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    # The name of one of FORMATS.
    format: str | None = None
    ignore_index: int | None = None

"""What a layout of labels must say for itself."""

from collections.abc import Callable
from typing import NamedTuple

from normvit.data.dataset import DataSet, Split
from normvit.data.reading import Reading
from normvit.data.sources import ImageSource


class Query(NamedTuple):
    """The files to explain, and what the user has said about them."""

    source: ImageSource
    reading: Reading
    # The kind of labels that is wanted, if it is known.
    labels: type[Split] | None = None
    # The label file in `source` that was given as the data. No other is to be read.
    file: str | None = None


class Match(NamedTuple):
    """One way to read the files. Finding it is quick; `read` does the work."""

    # What was seen, as a phrase: "3 COCO files".
    evidence: str
    labels: type[Split]
    read: Callable[[], DataSet]


class Format(NamedTuple):
    # For --format.
    name: str
    # Every reading of the files that the evidence supports, which is most often none or one.
    matches: Callable[[Query], list[Match]]

"""What a layout of labels must say for itself."""

import contextlib
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from normvit import textfile
from normvit.data.discovery.inventory import Inventory
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.sources import ImageSource
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import ReadOptions


class Scan(NamedTuple):
    """The files to explain, and what the user has said about them."""

    inventory: Inventory
    read_options: ReadOptions
    # The kind of labels that is wanted, if it is known.
    labels: type[Split] | None = None
    # The label file in `source` that was given as the data. No other is to be read.
    file: str | None = None

    @property
    def source(self) -> ImageSource:
        return self.inventory.source

    def text(self, name: str, limit: int, notes: list[str] | None = None, declared: str | None = None) -> str:
        """A text file. A code page that had to be inferred is added to `notes`. `declared` is the file's own word."""
        path, content, given = self.source.path(name), self.source.read(name, limit), self.read_options.encoding
        decoded = textfile.decode(content, path, given)
        if given or decoded.encoding.startswith(("ascii", "utf")):
            return decoded.text
        # Files of one kind share a code page, or one class would get several names.
        kind = textfile.decode, name.rpartition(".")[2].lower()
        if (known := declared or self.inventory.findings.get(kind, decoded.encoding)) != decoded.encoding:
            with contextlib.suppress(NormvitError):
                decoded = textfile.decode(content, path, known)
        self.inventory.findings.setdefault(kind, decoded.encoding)
        if notes is not None:
            notes.append(
                f"{path} is not UTF-8 and is read as {decoded.encoding}; if names look wrong, give --encoding "
                "(such as shift_jis, gbk or cp1250), or save it as UTF-8"
            )
        return decoded.text

    def start_of(self, name: str, size: int) -> bytes:
        """A file's first bytes, to look for ASCII words in. Without zeros, UTF-16 shows them too."""
        try:
            with self.source.open(name) as file:
                return file.read(size).replace(b"\0", b"")
        except OSError:
            return b""


class Strength(IntEnum):
    """A stronger match is read. Equal ones need a flag."""

    # Only the names of folders speak for it.
    NAMES = 0
    # The files could also be something else, or are a second form of other labels.
    LIKELY = 1
    # There are label files that say what they are.
    CERTAIN = 2


class Match(NamedTuple):
    """One way to read the files. Finding it is quick; `read` does the work."""

    # What was seen, as a phrase: "364 XML files of boxes".
    evidence: str
    labels: type[Split]
    read: Callable[[], DataSet]
    strength: Strength = Strength.CERTAIN


class NearMiss(NormvitError):
    """Why files that resemble a format are not it. It is shown if no format fits, and else becomes a note."""


class AmbiguousLabels(NormvitError):
    """The files hold labels of several kinds. `choices` are the evidence for each, and the kind."""

    def __init__(self, root: Path, choices: list[tuple[str, type[Split]]]) -> None:
        lines = [f"  {labels.kind}: {evidence}" for evidence, labels in choices]
        super().__init__("\n".join([f"{root} can be read in {len(choices)} ways. Choose one with --task:", *lines]))
        self.root, self.choices = root, choices


class WrongLabels(NormvitError):
    """The files hold another kind of labels than is wanted."""

    def __init__(self, root: Path, found: type[Split], wanted: type[Split]) -> None:
        super().__init__(f"{root} holds {found.kind}, and not {wanted.kind}.")
        self.root, self.found, self.wanted = root, found, wanted


class Format(NamedTuple):
    # For --format.
    name: str
    # Every reading of the files that the evidence supports, which is most often none or one. May raise NearMiss.
    matches: Callable[[Scan], list[Match]]

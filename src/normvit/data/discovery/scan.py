"""The interface of a data format's detector, which takes a data set's files and returns each way to read them."""

import contextlib
import functools
import os
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeVar

from normvit import textfile
from normvit.data.discovery.inventory import Inventory
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.sources import ImageSource
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import ReadOptions

T = TypeVar("T")


class Scan(NamedTuple):
    """A data set's files, with the user's options for reading them."""

    inventory: Inventory
    read_options: ReadOptions
    # The kind of labels that --task asks for.
    labels: type[Split] | None = None
    # The label file that was given as DATA, if one was. Then no other is read.
    file: str | None = None

    @property
    def source(self) -> ImageSource:
        return self.inventory.source

    @property
    def name(self) -> str:
        """The data set's path for messages: the label file that was given, or else the folder or archive."""
        path = self.source.path(self.file or "")
        return os.path.abspath(path) if os.path.basename(path) in (".", "..") else os.path.normpath(path)

    def text(self, name: str, limit: int, notes: list[str] | None = None, declared: str | None = None) -> str:
        """Read a text file, adding a note if its code page is a guess. `declared` is one that the file states."""
        path, content, given = self.source.path(name), self.source.read(name, limit), self.read_options.encoding
        decoded = textfile.decode(content, path, given)
        if given or decoded.encoding.startswith(("ascii", "utf")):
            return decoded.text
        # Files with one suffix share a code page, or one class would get several names.
        key = "encoding", name.rpartition(".")[2].lower()
        if (known := declared or self.inventory.findings.get(key, decoded.encoding)) != decoded.encoding:
            with contextlib.suppress(NormvitError):
                decoded = textfile.decode(content, path, known)
        self.inventory.findings.setdefault(key, decoded.encoding)
        if notes is not None:
            notes.append(
                f"{path} is not UTF-8 and is read as {decoded.encoding}; if names look wrong, give --encoding "
                "(such as shift_jis, gbk or cp1250), or save it as UTF-8"
            )
        return decoded.text

    def first_bytes(self, name: str, size: int) -> bytes:
        """Return a file's first bytes without zeros, so that ASCII words can be found in UTF-16 too."""
        try:
            with self.source.open(name) as file:
                return file.read(size).replace(b"\0", b"")
        except OSError:
            return b""

    def text_start(self, name: str) -> bytes:
        """Return a file's first bytes without white space or a byte order mark, so nothing for a blank file."""
        return self.first_bytes(name, 400).strip(b" \t\r\n\xef\xbb\xbf\xff\xfe")


def once_per_scan(find: Callable[[Scan], T]) -> Callable[[Scan], T]:
    """Cache a costly search that several formats need."""

    @functools.wraps(find)
    def cached(scan: Scan) -> T:
        if cached not in scan.inventory.findings:
            scan.inventory.findings[cached] = find(scan)
        return scan.inventory.findings[cached]

    return cached


class Strength(IntEnum):
    """How strong the evidence for a data format is. The strongest is read, and on a tie the user must choose."""

    # The only evidence is the names of folders.
    NAMES = 0
    # The files could also be something else, or are a second form of other labels.
    LIKELY = 1
    # The label files can be of no other format.
    CERTAIN = 2


class Match(NamedTuple):
    """One way to read a data set: the evidence for it, which is quick to find, and the function that reads it."""

    # What was seen, as a phrase: "364 XML files of boxes".
    evidence: str
    labels: type[Split]
    read: Callable[[], DataSet]
    strength: Strength = Strength.CERTAIN


class NearMiss(NormvitError):
    """Says why files resemble a format but do not fit it. It is an error only if no other format fits."""


class AmbiguousLabels(NormvitError):
    """The data has several kinds of labels, so --task must choose. `choices` pairs evidence with each kind."""

    def __init__(self, root: str | os.PathLike[str], choices: list[tuple[str, type[Split]]]) -> None:
        lines = [f"  {labels.kind}: {evidence}" for evidence, labels in choices]
        super().__init__("\n".join([f"{root} can be read in {len(choices)} ways. Choose one with --task:", *lines]))
        self.root, self.choices = root, choices


class WrongLabels(NormvitError):
    """The data has a different kind of labels from the one that was asked for."""

    def __init__(self, root: str | os.PathLike[str], found: type[Split], wanted: type[Split]) -> None:
        super().__init__(f"{root} holds {found.kind}, and not {wanted.kind}.")
        self.root, self.found, self.wanted = root, found, wanted


class Format(NamedTuple):
    """A format's name for --format, and its detector, which may raise NearMiss."""

    name: str
    matches: Callable[[Scan], list[Match]]

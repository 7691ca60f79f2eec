"""Finds image files, and holds millions of names without a Python object for each."""

import os
import sys
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from normvit.data.images import SUFFIXES, UNSUPPORTED_SUFFIXES
from normvit.errors import NormvitError

_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found", "#recycle"}
_LITTER |= {"thumbs.db", "desktop.ini", "icon\r"}
_IMAGE_SUFFIXES = SUFFIXES + UNSUPPORTED_SUFFIXES
_ENCODING, _ERRORS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Names:
    """Strings in one buffer. A forked worker that reads a list would copy it, one reference count at a time."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._bytes, self._ends = bytearray(), array("q", [0])
        for name in names:
            self.append(name)

    def append(self, name: str) -> None:
        self._bytes += name.encode(_ENCODING, _ERRORS)
        self._ends.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._ends[index] : self._ends[index + 1]].decode(_ENCODING, _ERRORS)

    def __iter__(self) -> Iterator[str]:
        return (self._bytes[start:end].decode(_ENCODING, _ERRORS) for start, end in pairwise(self._ends))


def join(folder: str, name: str) -> str:
    """Of names in a source, where the top folder is the empty text."""
    return f"{folder}/{name}" if folder and name else folder or name


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    """A file's name without its folder and suffix, in the form in which names are compared."""
    base = name.rpartition("/")[2]
    return canonical(base.rpartition(".")[0] or base).lower()


def image_stem_of(label_file: str) -> str:
    """Some tools keep the image's suffix, as in x.jpg.xml."""
    return stem_of(inner if is_image(inner := label_file.rpartition(".")[0]) else label_file)


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def canonical(name: str) -> str:
    """macOS and Windows store the same accented name as different code points, and spreadsheets paste hard spaces."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()


def listing(folder: str | Path) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's folders and of its files, without litter."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not is_litter(entry.name):
                    (folders if _is_folder(entry) else files).append(entry.name)
    except OSError as error:
        raise NormvitError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(folders), sorted(files)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself.
        return False


def walk(folder: str | Path) -> Iterator[str]:
    """The images at any depth, in order, relative to `folder`."""
    return filter(is_image, walk_all(folder))


def walk_all(folder: str | Path) -> Iterator[str]:
    """Every file. Links are followed, but never into a folder already seen or one that holds `folder`."""
    start = Path(folder)
    seen = {os.path.realpath(above) for above in (*start.resolve().parents, *start.absolute().parents)}
    seen.discard(os.path.realpath(start))
    pending = [""]
    while pending:
        prefix = pending.pop()
        here = os.path.join(folder, prefix)
        if (real := os.path.realpath(here)) in seen:
            continue
        seen.add(real)
        folders, files = listing(here)
        pending += [f"{prefix}{name}/" for name in reversed(folders)]
        yield from (prefix + name for name in files)

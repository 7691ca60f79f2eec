"""Paths inside a source, and a compact list that holds millions of them."""

import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise

from normvit_runtime.files.listing import canonical, is_image

_ENCODING, _ERRORS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Names:
    """A list of strings kept in one buffer, which forked workers share. They would copy a Python list."""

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
    """Join two paths inside a source, whose top folder is ""."""
    return f"{folder}/{name}" if folder and name else folder or name


def span_below(names: Names | list[str], folder: str) -> range:
    """Return the positions of a folder's files, at any depth, in a sorted list of paths."""
    # "0" is the character after "/".
    return range(bisect_left(names, f"{folder}/"), bisect_left(names, f"{folder}0")) if folder else range(len(names))


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    """Return a file's name without folder and suffix, normalized and in lower case."""
    base = name.rpartition("/")[2]
    return canonical(base.rpartition(".")[0] or base).lower()


def image_stem_of(label_file: str) -> str:
    """Return the stem of a label file's image: x for both x.xml and x.jpg.xml."""
    return stem_of(inner if is_image(inner := label_file.rpartition(".")[0]) else label_file)

"""The base class of zip, tar and Parquet files: a sorted index of members, which are read in place."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from normvit.data.sources.links import follow_links
from normvit.data.sources.names import Names, parent_of, span_below
from normvit.data.sources.own_output import own_output
from normvit.data.sources.protocol import ImageSource
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image, is_system_file

MAX_MEMBERS = 10_000_000
MAX_MEMBER_BYTES = 1 << 30
MAX_DEPTH = 64

# A file's size, followed by the numbers that a subclass needs to find its bytes.
Place = tuple[int, ...]
# A member's name, with its place or, for a symbolic link, the path that it points to.
Member = tuple[str, Place | str]


class Archive(ImageSource):
    """A file that holds other files, indexed by name."""

    def __init__(self, path: str | os.PathLike[str], members: Iterable[Member]) -> None:
        self.root = Path(path)
        # A later member replaces an earlier one of the same name, as it would on unpacking.
        found = {normal: at for name, at in self._within_limit(members) if (normal := self._normalized(name))}
        files = {name: at for name, at in found.items() if isinstance(at, tuple)}
        if links := {name: at for name, at in found.items() if isinstance(at, str)}:
            followed = dict(self._within_limit(follow_links(files, links)))
            if broken := sorted(name for name, at in followed.items() if isinstance(at, str)):
                self.notes = [f"{len(broken):,} links in {path} lead to nothing in it: {some_of(broken, 3)}"]
            # A broken link is an empty file, so that it is reported with the unreadable images.
            empty = (0,) * len(next(iter(files.values()), (0, 0)))
            files |= {name: at if isinstance(at, tuple) else empty for name, at in followed.items()}
        self._index(files, sorted(files))
        self._output_folders: dict[str, set[str]] = {}
        if ours := own_output(self, files):
            self.is_own_output = not any(map(is_image, rest := sorted(files.keys() - ours)))
            self._index(files, sorted(files) if self.is_own_output else rest)
            for folder in set(map(parent_of, ours)):
                while folder:
                    folder, _, name = folder.rpartition("/")
                    self._output_folders.setdefault(folder, set()).add(name)

    def _index(self, files: dict[str, Place], names: list[str]) -> None:
        self.names, self.places = Names(names), np.array([files[name] for name in names], np.int64)

    def _within_limit(self, members: Iterable[Member]) -> Iterator[Member]:
        for count, member in enumerate(members):
            if count >= MAX_MEMBERS:
                raise NormvitError(
                    f"{self.root} is over the limit of {MAX_MEMBERS // 10**6} million members. Split it."
                )
            yield member

    def _normalized(self, name: str) -> str | None:
        """Return a name with single forward slashes and no `.`, or None if it points outside the archive."""
        if name[:1] not in "./" and name.count("/") < MAX_DEPTH and not ("/." in name or "//" in name or "\\" in name):
            return name
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if len(parts) > MAX_DEPTH:
            raise NormvitError(f"{self.root} has folders nested over the limit of {MAX_DEPTH} levels.")
        return None if ".." in parts else "/".join(parts)

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        folders, files = self._entries(folder)
        return sorted(name for name in folders if not is_system_file(name)), [n for n in files if not is_system_file(n)]

    def all_folders(self, folder: str) -> list[str]:
        return [*self._entries(folder)[0], *self._output_folders.get(folder, ())]

    def _entries(self, folder: str) -> tuple[list[str], list[str]]:
        folders, files, span = [], [], span_below(self.names, folder)
        position, start = span.start, len(folder) + bool(folder)
        while position < span.stop:
            name = self.names[position]
            if (end := name.find("/", start)) < 0:
                files.append(name[start:])
                position += 1
            else:
                folders.append(name[start:end])
                position = span_below(self.names, name[:end]).stop
        return folders, files

    def position(self, name: str) -> int | None:
        position = bisect_left(self.names, name)
        return position if position < len(self.names) and self.names[position] == name else None

    def size(self, name: str) -> int | None:
        return None if (position := self.position(name)) is None else int(self.places[position, 0])

    def place(self, name: str) -> list[int]:
        """Return the size of a file in the archive, and the numbers that locate its bytes. Raises OSError."""
        if (position := self.position(name)) is None:
            raise FileNotFoundError("no such file in the archive")
        if self.places[position, 0] > MAX_MEMBER_BYTES:
            raise OSError(f"it is over the limit of {MAX_MEMBER_BYTES >> 30} GiB for a member of an archive")
        return self.places[position].tolist()

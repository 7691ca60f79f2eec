"""What zip, tar and Parquet files share: a sorted index of members, read in place and never unpacked."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from normvit.data.sources.names import Names
from normvit.data.sources.protocol import ImageSource
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_system_file

MAX_MEMBERS = 10_000_000
MAX_MEMBER_BYTES = 1 << 30
MAX_DEPTH = 64


class Archive(ImageSource):
    """`members` are each one's name, its size, and whatever whole numbers the subclass needs to find its bytes."""

    def __init__(self, path: str | os.PathLike[str], members: Iterable[tuple[str, tuple[int, ...]]]) -> None:
        self.root = Path(path)
        # A later member replaces an earlier one of the same name, as it would on unpacking.
        found: dict[str, tuple[int, ...]] = {}
        for count, (name, place) in enumerate(members):
            if count >= MAX_MEMBERS:
                raise NormvitError(f"{path} is over the limit of {MAX_MEMBERS // 10**6} million members. Split it.")
            if tidy := self._tidy(name):
                found[tidy] = place
        names = sorted(found)
        self.names, self.places = Names(names), np.array([found[name] for name in names], np.int64)

    def _tidy(self, name: str) -> str | None:
        """None for a name that would leave the archive."""
        if name[:1] not in "./" and name.count("/") < MAX_DEPTH and not ("/." in name or "//" in name or "\\" in name):
            return name
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if len(parts) > MAX_DEPTH:
            raise NormvitError(f"{self.root} has folders nested over the limit of {MAX_DEPTH} levels.")
        return None if ".." in parts else "/".join(parts)

    def span(self, folder: str) -> range:
        """The positions of all that lies below a folder. In the order of characters, 0 follows /."""
        if not folder:
            return range(len(self.names))
        return range(bisect_left(self.names, f"{folder}/"), bisect_left(self.names, f"{folder}0"))

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        folders, files, span = [], [], self.span(folder)
        position, start = span.start, len(folder) + bool(folder)
        while position < span.stop:
            name = self.names[position]
            if (end := name.find("/", start)) < 0:
                files.append(name[start:])
                position += 1
            else:
                folders.append(name[start:end])
                position = self.span(name[:end]).stop
        return sorted(name for name in folders if not is_system_file(name)), [n for n in files if not is_system_file(n)]

    def position(self, name: str) -> int | None:
        position = bisect_left(self.names, name)
        return position if position < len(self.names) and self.names[position] == name else None

    def size(self, name: str) -> int | None:
        return None if (position := self.position(name)) is None else int(self.places[position, 0])

    def place(self, name: str) -> list[int]:
        if (position := self.position(name)) is None:
            raise FileNotFoundError("no such file in the archive")
        if self.places[position, 0] > MAX_MEMBER_BYTES:
            raise OSError(f"it is over the limit of {MAX_MEMBER_BYTES >> 30} GiB for a member of an archive")
        return self.places[position].tolist()

"""The interface through which formats read files, wherever they are stored."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO

from normvit.data.sources.names import join
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import MAX_BYTES, check_size
from normvit_runtime.files.listing import is_image
from normvit_runtime.images.reader import StoredImage


class ImageSource(ABC):
    """A tree of images and their label files, with random access by name. Names use / and start below `root`.

    A source holds no open file, so that worker processes can share it.
    """

    root: Path
    # Warnings from opening it, such as a guessed code page.
    notes: Sequence[str] = ()
    # Whether it holds nothing but normvit's own output, so that it is data only if the user names it.
    is_own_output = False

    @abstractmethod
    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        """Return the sorted names of a folder's subfolders and of its files, without hidden and system files."""

    def all_folders(self, folder: str) -> Collection[str]:
        """Return the names of a folder's subfolders, including hidden ones and normvit's own output."""
        return self.listing(folder)[0]

    @abstractmethod
    def size(self, name: str) -> int | None:
        """Return a file's size in bytes, or None if there is no such file."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]:
        """Open a file as a seekable stream. Raises OSError."""

    def path(self, name: str) -> str:
        """Return a file's path for messages."""
        return os.path.join(self.root, name) if name else str(self.root)

    def is_file(self, name: str) -> bool:
        return self.size(name) is not None

    def image(self, name: str) -> StoredImage:
        return StoredImage(self.path(name), lambda: self.open(name))

    def read(self, name: str, limit: int = MAX_BYTES) -> bytes:
        """Return the bytes of a file. Raises NormvitError if it is missing, unreadable or over the size limit."""
        if (size := self.size(name)) is None:
            raise NormvitError(f"{self.path(name)} is not a file. Check the path.")
        check_size(self.path(name), size, limit)
        try:
            with self.open(name) as file:
                return file.read()
        except OSError as error:
            raise NormvitError(f"Cannot read {self.path(name)}: {error.strerror or error}.") from error

    def read_each(self, folder: str, suffix: str, limit: int) -> Iterator[tuple[str, bytes]]:
        """Yield the name and bytes of each file with this suffix that is directly in a folder."""
        names = (name for name in self.listing(folder)[1] if name.lower().endswith(suffix))
        return ((name, self.read(join(folder, name), limit)) for name in names)

    def locate(self, name: str) -> tuple["ImageSource", str]:
        """Return the source that directly holds a file, such as an archive in a folder, and its name there."""
        return self, name

    def files(self, folder: str = "") -> Iterator[str]:
        """Yield the files at any depth of a folder, each folder's before those of its subfolders."""
        pending = [folder]
        while pending:
            folders, files = self.listing(here := pending.pop())
            prefix = f"{here}/" if here else ""
            pending += [prefix + name for name in reversed(folders)]
            yield from (prefix + name for name in files)

    def images(self, folder: str = "") -> Iterator[str]:
        return filter(is_image, self.files(folder))

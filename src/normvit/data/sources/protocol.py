"""What a storage must do for a format to read it."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from normvit.data.sources.names import join
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import MAX_BYTES, check_size
from normvit_runtime.files.listing import is_image
from normvit_runtime.images.reader import StoredImage

_SAMPLE_BYTES = 16384


class ImageSource(ABC):
    """A tree of images and their label files, with random access by name. Names use / and start below `root`.

    A source holds no open file, so that worker processes can share it.
    """

    root: Path

    @abstractmethod
    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        """The sorted names of a folder's folders and of its files, without litter."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """A file's length in bytes, or None if there is no such file."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]:
        """A file's bytes, as a stream that can seek. Raises OSError."""

    def path(self, name: str) -> str:
        """The name as users are shown it."""
        return os.path.join(self.root, name) if name else str(self.root)

    def is_file(self, name: str) -> bool:
        return self.size(name) is not None

    def image(self, name: str) -> StoredImage:
        return StoredImage(self.path(name), lambda: self.open(name))

    def stamp(self, name: str, sample: bool = True) -> str:
        """Text that changes when the file does: its size and, with `sample`, a checksum of its start and end."""
        try:
            if not ((size := self.size(name)) and sample):
                return "missing" if size is None else str(size)
            with self.open(name) as file:
                start = file.read(_SAMPLE_BYTES)
                file.seek(max(len(start), size - _SAMPLE_BYTES))
                return f"{size}:{zlib.crc32(start + file.read()):x}"
        except OSError:
            return "missing"

    def read(self, name: str, limit: int = MAX_BYTES) -> bytes:
        """A whole label file, or a message."""
        if (size := self.size(name)) is None:
            raise NormvitError(f"{self.path(name)} is not a file. Check the path.")
        check_size(self.path(name), size, limit)
        try:
            with self.open(name) as file:
                return file.read()
        except OSError as error:
            raise NormvitError(f"Cannot read {self.path(name)}: {error.strerror or error}.") from error

    def read_each(self, folder: str, suffix: str, limit: int) -> Iterator[tuple[str, bytes]]:
        """The bare name and the bytes of each of a folder's own files with a suffix. A storage may do it faster."""
        names = (name for name in self.listing(folder)[1] if name.lower().endswith(suffix))
        return ((name, self.read(join(folder, name), limit)) for name in names)

    def locate(self, name: str) -> tuple["ImageSource", str]:
        """The storage that a name lies in, and the name there."""
        return self, name

    def files(self, folder: str = "") -> Iterator[str]:
        """The files at any depth of a folder, each folder's own before those of its folders."""
        pending = [folder]
        while pending:
            folders, files = self.listing(here := pending.pop())
            prefix = f"{here}/" if here else ""
            pending += [prefix + name for name in reversed(folders)]
            yield from (prefix + name for name in files)

    def images(self, folder: str = "") -> Iterator[str]:
        return filter(is_image, self.files(folder))

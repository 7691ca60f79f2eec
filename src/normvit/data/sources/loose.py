"""Reads files from an ordinary folder."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from normvit.data.sources.protocol import ImageSource
from normvit_runtime.files import listing as files
from normvit_runtime.images.reader import open_file


class LooseFiles(ImageSource):
    """The files below a folder on disk."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root)

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        return files.listing(self.path(folder))

    def all_folders(self, folder: str) -> list[str]:
        return next(os.walk(self.path(folder)), ("", [], []))[1]

    def size(self, name: str) -> int | None:
        try:
            status = os.stat(self.path(name))
        except (OSError, ValueError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def open(self, name: str) -> IO[bytes]:
        return open_file(self.path(name))

    def files(self, folder: str = "") -> Iterator[str]:
        prefix = f"{folder}/" if folder else ""
        return (prefix + name for name in files.walk_all(self.path(folder)))

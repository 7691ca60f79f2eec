"""Where a data set's bytes are kept. A new storage is a file with an `ImageSource`, and a line in ARCHIVES."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from normvit.data.sources.joined import Mounted, Subfolder
from normvit.data.sources.loose import LooseFiles
from normvit.data.sources.parquet import Parquet
from normvit.data.sources.protocol import ImageSource
from normvit.data.sources.tar import Tar
from normvit.data.sources.zip import Zip

__all__ = ["ARCHIVES", "ImageSource", "LooseFiles", "Mounted", "Subfolder", "is_archive", "mount", "open_archive"]

ARCHIVES: dict[str, Callable[[Path], ImageSource]] = {".zip": Zip, ".tar": Tar, ".parquet": Parquet}
# These are opened only to be refused by name.
ARCHIVES |= dict.fromkeys((".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst"), Tar)


def is_archive(name: str) -> bool:
    return name.lower().endswith(tuple(ARCHIVES))


def open_archive(path: Path) -> ImageSource:
    return ARCHIVES[_suffix(path.name)](path)


def mount(loose: ImageSource, archives: Iterable[str]) -> ImageSource:
    """With each archive as a folder of the same name, unless it has been unpacked to that folder already."""
    mounts: dict[str, ImageSource] = {}
    for name in archives:
        folder = name[: -len(_suffix(name))]
        if not os.path.isdir(loose.path(folder)):
            source, own = open_archive(Path(loose.path(name))), folder.rpartition("/")[2]
            wrapped = source.listing() == ([own], [])
            mounts[name if folder in mounts else folder] = Subfolder(source, own) if wrapped else source
    return Mounted(loose, mounts)


def _suffix(name: str) -> str:
    return next(suffix for suffix in ARCHIVES if name.lower().endswith(suffix))

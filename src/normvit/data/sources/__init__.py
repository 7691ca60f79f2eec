"""Reads files from folders, zip, tar and Parquet. To add a kind, write an `ImageSource` and list it in ARCHIVES."""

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
# Compressed tar files are listed so that Tar can refuse them with a remedy.
ARCHIVES |= dict.fromkeys((".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst"), Tar)


def is_archive(name: str) -> bool:
    return name.lower().endswith(tuple(ARCHIVES))


def open_archive(path: Path, encoding: str | None = None) -> ImageSource:
    """Open an archive by its suffix. `encoding` is the code page of a zip file's names."""
    storage = ARCHIVES[_suffix(path.name)]
    return Zip(path, encoding) if storage is Zip else storage(path)


def mount(loose: ImageSource, archives: Iterable[str], encoding: str | None = None) -> Mounted:
    """Return a folder's files with each archive shown as a subfolder of its name, unless that subfolder exists."""
    mounts: dict[str, ImageSource] = {}
    for name in archives:
        folder = name[: -len(_suffix(name))]
        if not os.path.isdir(loose.path(folder)):
            source, base = open_archive(Path(loose.path(name)), encoding), folder.rpartition("/")[2]
            wrapped = source.listing() == ([base], [])
            if not source.is_own_output:
                mounts[name if folder in mounts else folder] = Subfolder(source, base) if wrapped else source
    return Mounted(loose, mounts)


def _suffix(name: str) -> str:
    return next(suffix for suffix in ARCHIVES if name.lower().endswith(suffix))

"""Finds image files, and holds millions of names without a Python object for each."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from normvit_runtime.errors import NormvitError
from normvit_runtime.images.reader import SUFFIXES, UNSUPPORTED_SUFFIXES

_SYSTEM_FILES = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "#recycle",
}
_SYSTEM_FILES |= {"thumbs.db", "desktop.ini", "icon\r"}
_IMAGE_SUFFIXES = SUFFIXES + UNSUPPORTED_SUFFIXES


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_system_file(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES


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
                if not is_system_file(entry.name):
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

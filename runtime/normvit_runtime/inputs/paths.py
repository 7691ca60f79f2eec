"""Turns a file, folder or glob that the user named into image and video files."""

import functools
import glob
import itertools
import os
from pathlib import Path

from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image, listing, walk_all

UNPACK_IT = "is an archive, and predict takes loose images. Unpack it, and give the folder"
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".parquet", ".7z", ".rar", ".gz", ".bz2", ".xz", ".zst")
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv")


def is_archive(item: object) -> bool:
    return isinstance(item, str) and item.lower().endswith(_ARCHIVE_SUFFIXES)


def is_video(item: object) -> bool:
    return isinstance(item, str) and item.lower().endswith(_VIDEO_SUFFIXES)


def files_named(name: str) -> list[str]:
    """Return the file itself, or the images in a folder or glob, or its videos if it has no images."""
    if os.path.lexists(name) and not os.path.isdir(name):
        return [name]
    matches, files = [name] if os.path.isdir(name) else _matches(name), []
    for match in matches:
        files += [os.path.join(match, file) for file in walk_all(match)] if os.path.isdir(match) else [match]
    if wanted := list(filter(is_image, files)) or list(filter(is_video, files)):
        return list(dict.fromkeys(wanted))
    for archive in filter(is_archive, files):
        raise NormvitError(f"{archive} {UNPACK_IT}.")
    raise NormvitError(f"{name} holds no images." if matches else f"{name} does not exist and matches no file.")


def _matches(pattern: str) -> list[str]:
    """Return a glob's matches, without the system files and normvit's own output that only a wildcard matched."""
    named = len(list(itertools.takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts)))
    listed = functools.cache(lambda folder: set(itertools.chain(*listing(folder, with_masks=False))))

    def is_listed(match: str) -> bool:
        parts = Path(match).parts
        # A part that the pattern spells out was named by the user.
        depths = (depth for depth in range(named, len(parts)) if parts[depth] not in Path(pattern).parts)
        return all(parts[depth] in listed(Path(*parts[:depth])) for depth in depths)

    return sorted(filter(is_listed, glob.glob(pattern, recursive=True)))

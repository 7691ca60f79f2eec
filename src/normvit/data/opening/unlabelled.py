"""Opens unlabelled images from folders, archives and globs."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from normvit.data.labels.dataset import Split
from normvit.data.opening.scale import survey_pixels
from normvit.data.sources import ImageSource, LooseFiles, Mounted, is_archive, open_archive
from normvit.data.sources.names import Names
from normvit.data.sources.parquet import Parquet
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image, is_system_file, walk_all


def open_unlabelled(paths: Iterable[str | os.PathLike[str]]) -> Split:
    """Return every image under the paths once, as a split with absolute file names and targets of 0.

    Args:
        paths: Folders, archives, shards, Parquet files, image files or globs.
    """
    names, mounts = dict[str, None](), dict[str, ImageSource]()
    for path in paths:
        found = False
        for file in _files_under(os.path.abspath(os.path.expanduser(path))):
            if is_archive(file) and file not in mounts:
                mounts[file] = open_archive(Path(file))
            if file in mounts and mounts[file].is_own_output and os.path.isdir(os.path.expanduser(path)):
                continue
            inside = (f"{file}/{name}" for name in _photos(mounts[file])) if file in mounts else [file]
            for name in inside:
                names[name], found = None, True
        if not found:
            raise NormvitError(
                f"{path} holds no images." if os.path.exists(path) else f"{path} does not exist and matches no file."
            )
    source, targets = Mounted(LooseFiles("/"), mounts), np.zeros(len(names), np.int32)
    split = Split(source, Names(names), targets)
    return Split(source, split.files, targets, decoding=survey_pixels([split], []))


def _files_under(path: str) -> Iterator[str]:
    """Yield the images and archives that a path or a glob stands for."""
    for match in [path] if os.path.lexists(path) else sorted(glob.glob(path, recursive=True)):
        if not os.path.isdir(match):
            if (is_image(match) or is_archive(match)) and not is_system_file(os.path.basename(match)):
                yield match
            continue
        for file in (os.path.join(match, name) for name in walk_all(match)):
            # An archive beside the folder that it was unpacked to would count twice.
            if is_image(file) or (is_archive(file) and not os.path.isdir(file.rpartition(".")[0].removesuffix(".tar"))):
                yield file


def _photos(archive: ImageSource) -> Iterator[str]:
    """Yield an archive's images. Of a Parquet file only the first image column counts: the others are masks."""
    return archive.images(archive.image_columns[0] if isinstance(archive, Parquet) and archive.image_columns else "")

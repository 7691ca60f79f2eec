"""Resolves the paths in a data.yaml to folders and list files, which may lie outside the data's folder."""

import os
import posixpath
from collections.abc import Iterator

from normvit.data.discovery.scan import Scan
from normvit.data.formats.yolo.config import Config
from normvit.data.labels.split_names import split_named
from normvit.data.sources import LooseFiles
from normvit.data.sources.names import parent_of


def resolve_entries(scan: Scan, config: Config) -> list[str | None]:
    """Return the folder or image list of each split in a data.yaml, or None where it is not found.

    All are resolved from one root folder, so that two data sets never mix.
    """
    names = (source_name(scan, root) for root in _roots(scan, config))
    roots = (name for name in names if name in scan.inventory.folders or os.path.isdir(scan.source.path(name)))
    choices = ([_locate(scan, root, entry) for _, entry in config.entries] for root in roots)
    return next((found for found in choices if found.count(None) < len(found)), [None for _ in config.entries])


def source_name(scan: Scan, path: str) -> str:
    """Return a path relative to the data's folder. One that leads outside stays absolute, or starts with ".."."""
    if is_outside(name := posixpath.normpath(path)) and isinstance(scan.source, LooseFiles) and "\0" not in name:
        real, root = os.path.realpath(scan.source.path(name)), os.path.realpath(scan.source.root)
        name = os.path.relpath(real, root).replace(os.sep, "/") if (real + os.sep).startswith(root + os.sep) else name
    return "" if name == "." else name


def is_outside(name: str) -> bool:
    """Return whether a name leads outside the data's folder."""
    return os.path.isabs(name) or name.partition("/")[0] == ".."


def _roots(scan: Scan, config: Config) -> Iterator[str]:
    """Yield the folders that a data.yaml's `path` may mean: as written, and then where a moved data set would be."""
    beside, path = parent_of(config.file), os.path.expanduser(config.path)
    yield posixpath.join(beside, path)
    if path:
        # Ultralytics also looks in the working directory, and in a folder called datasets.
        yield from (posixpath.join(beside, start, path) for start in (os.getcwd(), "datasets", "../datasets", ".."))
        yield from (posixpath.join(beside, ending) for ending in _endings(path))
        same_name = [folder for folder in scan.inventory.folders if posixpath.basename(folder) == _endings(path)[-1]]
        yield from [*same_name, beside] if len(same_name) == 1 else [beside]


def _endings(path: str) -> list[str]:
    """Return a path's shorter and shorter endings: a/b/c, b/c and c for ../a/b/c."""
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))] or [""]


def _locate(scan: Scan, root: str, entry: str) -> str | None:
    """Return the list file or folder of images that an entry means. A path from another machine fits by its ending."""
    source, folders = scan.source, scan.inventory.folders
    # Without its split, an ending such as images would take in every split.
    has_split = any(map(split_named, entry.split("/")))
    endings = [ending for ending in _endings(entry) if not has_split or any(map(split_named, ending.split("/")))]
    # Roboflow writes ../train/images for a folder beside data.yaml.
    for candidate in (entry.removeprefix("../"), os.path.expanduser(entry), *endings):
        if not is_outside(name := source_name(scan, posixpath.join(root, candidate))):
            name = name if name in folders else next((f for f in folders if f.lower() == name.lower()), name)
        if name in folders:
            found = scan.inventory.image_count(name) > 0
        else:
            # The inventory lacks folders outside the data, and those that are skipped unless they are named.
            is_folder = isinstance(source, LooseFiles) and os.path.isdir(source.path(name))
            found = any(source.images(name)) if is_folder else source.is_file(name)
        if found:
            return name
    return None

"""Lists a data set's files once, for the detectors of all data formats to search."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from normvit.data.sources import ImageSource
from normvit.data.sources.names import join
from normvit_runtime.files.listing import is_image

# Links may show one folder in several places, up to this many.
_MAX_VISITS = 8


class Contents:
    """The subfolders and files of one folder. Names are kept joined, in a third of the memory of a list."""

    def __init__(self, folders: list[str], files: list[str]) -> None:
        images, others = list[str](), list[str]()
        for name in files:
            (images if is_image(name) else others).append(name)
        self.folders, self.image_count = folders, len(images)
        self.suffixes = Counter(name[name.rfind(".") :].lower() if "." in name else "" for name in others)
        self._images, self._others = "/".join(images), "/".join(others)

    def images(self, most: int | None = None) -> list[str]:
        return self._images.split("/", most or -1)[:most] if self._images else []

    def others(self) -> list[str]:
        """Return the names of the files that are not images."""
        return self._others.split("/") if self._others else []


class Inventory:
    """The folders and files of a source, listed on first use."""

    def __init__(self, source: ImageSource) -> None:
        self.source = source
        # A cache of results that formats share, such as a search's result under its function.
        self.findings: dict[Any, Any] = {}

    @cached_property
    def folders(self) -> dict[str, Contents]:
        """Every folder's contents by its path, parents first. A link to a parent is not followed."""
        start = self.source.root
        outside = {os.path.realpath(above) for above in (*start.resolve().parents, *start.absolute().parents)}
        found, visits = {}, Counter[str]()
        pending = [("", frozenset(outside - {os.path.realpath(start)}))]
        while pending:
            folder, above = pending.pop()
            real = os.path.realpath(self.source.path(folder))
            visits[real] += 1
            if real not in above and visits[real] <= _MAX_VISITS:
                found[folder] = contents = Contents(*self.source.listing(folder))
                within = above | {real}
                pending += [(join(folder, name), within) for name in reversed(contents.folders)]
        return found

    @cached_property
    def _image_counts(self) -> Counter[str]:
        counts = Counter[str]()
        for folder, contents in reversed(self.folders.items()):
            counts[folder] += contents.image_count
            if folder:
                counts[folder.rpartition("/")[0]] += counts[folder]
        return counts

    def inside(self, folder: str, source: ImageSource) -> "Inventory":
        """Return one subfolder's file listing without reading the disk again. `source` is rooted at that folder."""
        inner = Inventory(source)
        inner.folders = {here[len(folder) + 1 :]: contents for here, contents in self.below(folder)}
        return inner

    def image_count(self, folder: str = "") -> int:
        """Count a folder's images at any depth."""
        return self._image_counts[folder]

    def image_folders(self, folder: str = "") -> list[str]:
        """Return the names of the subfolders that hold images at any depth."""
        inside = self.folders[folder].folders if folder in self.folders else []
        return [name for name in inside if self.image_count(join(folder, name))]

    def below(self, folder: str = "") -> Iterator[tuple[str, Contents]]:
        """Yield a folder and every folder below it, with their contents."""
        pending = [folder]
        while pending:
            if contents := self.folders.get(here := pending.pop()):
                yield here, contents
                pending += [join(here, name) for name in reversed(contents.folders)]

    def images(self, folder: str = "") -> Iterator[str]:
        """Yield the paths of a folder's images at any depth."""
        for here, contents in self.below(folder):
            prefix = f"{here}/" if here else ""
            yield from (prefix + name for name in contents.images())

    def ending_in(self, *suffixes: str, depth: int | None = None) -> Iterator[str]:
        """Yield the files other than images that have one of these suffixes, at most `depth` folders down."""
        last = {suffix[suffix.rfind(".") :] for suffix in suffixes}
        for folder, contents in self.folders.items():
            if not last.isdisjoint(contents.suffixes) and (depth is None or folder.count("/") + bool(folder) <= depth):
                yield from (join(folder, name) for name in contents.others() if name.lower().endswith(suffixes))

"""Finds the image file that a path or an id in a label file refers to."""

import posixpath
from functools import cached_property
from itertools import takewhile

from normvit.data.discovery.inventory import Inventory
from normvit.data.labels.split_names import is_container, split_in, words
from normvit.data.sources.names import parent_of, stem_of
from normvit_runtime.files.listing import canonical, is_image

# Folders named with these words hold masks or previews, under the same file names as the photos.
LABEL_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "gt", "groundtruth"}
LABEL_WORDS |= {"truth", "truths", "segmentation", "segmentations", "trimaps", "instance", "instances"}
PREVIEW_WORDS = {"visualization", "visualisation", "viz", "vis", "overlay", "overlays", "preview", "previews"}
_DERIVED = LABEL_WORDS | PREVIEW_WORDS | {"depth", "disparity", "thumbnails", "thumbs"}
# With more files of one name than this, they are indexed by their folders.
_MAX_COMPARED = 8


class Finder:
    """An index of a data set's images by stem, for paths that are partial, stale or from another machine."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._endings: dict[str, dict[tuple[str, ...], list[str]]] = {}
        self._traits_cache: dict[tuple[str, str | None], tuple[bool, bool, bool]] = {}

    @classmethod
    def of(cls, inventory: Inventory) -> "Finder":
        """Return the image index of these files, which is shared because it is costly to build."""
        return inventory.findings.setdefault(cls, cls(inventory))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for file in self.inventory.images():
            index.setdefault(stem_of(file), []).append(file)
        return index

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for stem, files in self._by_stem.items():
            if stem.isdigit():
                index.setdefault(stem.lstrip("0"), []).extend(files)
        return index

    def matches(self, name: str, beside: str = "", split: str | None = None, *, anywhere: bool = False) -> list[str]:
        """Return the images that a path in a label file means: relative to `beside`, or else by how the paths end.

        A name with folders must share one with the file, unless it is from another machine, or with `anywhere`.
        """
        name = name.replace("\\", "/")
        direct = posixpath.normpath(posixpath.join(beside, name))
        if is_image(name) and self.inventory.source.is_file(direct):
            return [direct]
        wanted = _parts(name)
        foreign = anywhere or name.startswith("/") or ":" in wanted[0] or wanted[0] == ".." or len(wanted) == 1
        ranked: dict[tuple[int, ...], list[str]] = {}
        for file in self._nearest(wanted):
            parts = _parts(file)
            shared = len(list(takewhile(bool, map(str.__eq__, wanted[-2::-1], parts[-2::-1]))))
            if shared or foreign or len(parts) == 1:
                near = bool(beside) and file.startswith(f"{beside}/")
                original, in_split, in_images = self._traits(parent_of(file), split)
                ranked.setdefault((shared, original, in_split, near, in_images), []).append(file)
        if not ranked:
            return [direct] if name and self.inventory.source.is_file(direct) else []
        return ranked[max(ranked)]

    def holds_other_images(self, folder: str, home: str, split: str | None) -> bool:
        """Return whether files in `folder` are not the images of `home`, but masks or another split's namesakes."""
        (original, in_split, _), (home_original, home_in_split, _) = (self._traits(f, split) for f in (folder, home))
        elsewhere = home_in_split and not in_split and any(map(split_in, folder.split("/")))
        return (home_original and not original) or (elsewhere and self._shares_names(folder, home))

    def _shares_names(self, one: str, other: str) -> bool:
        """Return whether two folders have an image name in common. If not, one split may draw on both, as in LVIS."""
        folders = self.inventory.folders
        return one in folders and other in folders and not {*folders[one].images()}.isdisjoint(folders[other].images())

    def _nearest(self, wanted: list[str]) -> list[str]:
        """Return the images of this name whose folders fit best. Every clip of a video set may have a 0001.jpg."""
        if (base := wanted[-1]) not in self._endings:
            if len(files := self._candidates(base)) <= _MAX_COMPARED:
                return files
            self._endings[base] = {}
            for file in files:
                folders = _parts(file)[:-1]
                for start in range(len(folders) + 1):
                    self._endings[base].setdefault(tuple(folders[start:]), []).append(file)
        endings = (tuple(wanted[start:-1]) for start in range(len(wanted)))
        return next(filter(None, map(self._endings[base].get, endings)))

    def _candidates(self, base: str) -> list[str]:
        """Return the images with this file name, stem or number."""
        if is_image(base):
            return [file for file in self._by_stem.get(stem_of(base), ()) if _parts(file)[-1] == base]
        # A spreadsheet drops an id's leading zeros, and pandas may add a decimal point.
        number = base.removesuffix(".0")
        return self._by_stem.get(base) or (self._by_number.get(number.lstrip("0"), []) if number.isdigit() else [])

    def _traits(self, folder: str, split: str | None) -> tuple[bool, bool, bool]:
        """Return whether a folder's path has no word like "masks", names `split`, and has a part like "images"."""
        if (folder, split) not in self._traits_cache:
            parts = folder.split("/")
            splits = set(filter(None, map(split_in, parts)))
            self._traits_cache[folder, split] = (
                _DERIVED.isdisjoint(words(folder)),
                split in splits,
                any(map(is_container, parts)),
            )
        return self._traits_cache[folder, split]


def _parts(path: str) -> list[str]:
    return [part for part in canonical(path).lower().split("/") if part != "."] or [""]

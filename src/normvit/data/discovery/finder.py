"""Finds the image that a name in a label file means."""

import posixpath
from functools import cached_property
from itertools import takewhile

from normvit.data.discovery.inventory import Inventory
from normvit.data.labels.split_names import is_container, split_in, words
from normvit.data.sources.names import parent_of, stem_of
from normvit_runtime.files.listing import canonical, is_image

# Folders of these hold other pictures of the same scenes, under the same names.
LABEL_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "gt", "groundtruth"}
LABEL_WORDS |= {"truth", "truths", "segmentation", "segmentations", "trimaps", "instance", "instances"}
PREVIEW_WORDS = {"visualization", "visualisation", "viz", "vis", "overlay", "overlays", "preview", "previews"}
_DERIVED = LABEL_WORDS | PREVIEW_WORDS | {"depth", "disparity", "thumbnails", "thumbs"}
_FEW_NAMESAKES = 8


class Finder:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._endings: dict[str, dict[tuple[str, ...], list[str]]] = {}
        self._standings: dict[tuple[str, str | None], tuple[bool, bool, bool]] = {}

    @classmethod
    def of(cls, inventory: Inventory) -> "Finder":
        """The formats share one, since its index is costly."""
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
        """The files that fit equally well: as written from `beside`, or else by the longest ending.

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
                original, in_split, in_images = self._standing(parent_of(file), split)
                ranked.setdefault((shared, original, in_split, near, in_images), []).append(file)
        if not ranked:
            return [direct] if name and self.inventory.source.is_file(direct) else []
        return ranked[max(ranked)]

    def is_aside(self, folder: str, home: str, split: str | None) -> bool:
        """Whether a folder holds other pictures than `home` does: derived ones, or a namesake from another split."""
        (original, in_split, _), (home_original, home_in_split, _) = (self._standing(f, split) for f in (folder, home))
        elsewhere = home_in_split and not in_split and any(map(split_in, folder.split("/")))
        return (home_original and not original) or (elsewhere and self._shares_names(folder, home))

    def _shares_names(self, one: str, other: str) -> bool:
        """LVIS scores on some of COCO's training images, whose names are their own."""
        folders = self.inventory.folders
        return one in folders and other in folders and not {*folders[one].images()}.isdisjoint(folders[other].images())

    def _nearest(self, wanted: list[str]) -> list[str]:
        """The namesakes that share the most folders. Every clip of a set of videos may have a 0001.jpg."""
        if (base := wanted[-1]) not in self._endings:
            if len(files := self._candidates(base)) <= _FEW_NAMESAKES:
                return files
            self._endings[base] = {}
            for file in files:
                folders = _parts(file)[:-1]
                for start in range(len(folders) + 1):
                    self._endings[base].setdefault(tuple(folders[start:]), []).append(file)
        endings = (tuple(wanted[start:-1]) for start in range(len(wanted)))
        return next(filter(None, map(self._endings[base].get, endings)))

    def _candidates(self, base: str) -> list[str]:
        if is_image(base):
            return [file for file in self._by_stem.get(stem_of(base), ()) if _parts(file)[-1] == base]
        # A spreadsheet drops an id's leading zeros, and pandas may add a decimal point.
        number = base.removesuffix(".0")
        return self._by_stem.get(base) or (self._by_number.get(number.lstrip("0"), []) if number.isdigit() else [])

    def _standing(self, folder: str, split: str | None) -> tuple[bool, bool, bool]:
        if (folder, split) not in self._standings:
            parts = folder.split("/")
            splits = set(filter(None, map(split_in, parts)))
            self._standings[folder, split] = (
                _DERIVED.isdisjoint(words(folder)),
                split in splits,
                any(map(is_container, parts)),
            )
        return self._standings[folder, split]


def _parts(path: str) -> list[str]:
    return [part for part in canonical(path).lower().split("/") if part != "."] or [""]

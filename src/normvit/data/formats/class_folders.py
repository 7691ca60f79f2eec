"""Class folders, alone or inside split folders."""

import os
from array import array
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from normvit.console import some_of
from normvit.data.dataset import SPLIT_NAMES, DataSet, Split
from normvit.data.files import Names, canonical, has_images, is_image, listing, walk_all
from normvit.data.formats.protocol import Match, Query
from normvit.data.sources import LooseFiles
from normvit.errors import NormvitError


class Collector:
    """Gathers (split, file, class) and numbers the classes in the order of their names."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        self.splits: dict[str, tuple[Names, array[int]]] = {}
        self._classes: dict[str, int] = {}

    def add(self, split: str, files: Iterable[str], label: str) -> int:
        added = 0
        for file in files:
            if split not in self.splits:
                self.splits[split] = Names(), array("i")
            names, labels = self.splits[split]
            names.append(file)
            labels.append(self._classes.setdefault(label, len(self._classes)))
            added += 1
        return added

    def add_class_folders(self, split: str, prefix: str) -> None:
        folders, files = listing(self.root / prefix)
        others: list[str] = []
        for name in folders:
            inside = [f"{prefix}{name}/{file}" for file in walk_all(self.root / prefix / name)]
            others += [str(self.root / file) for file in inside if not is_image(file)]
            images = filter(is_image, inside)
            if not self.add(split, images, canonical(name)):
                self.notes.append(f"{self.root / prefix / name} holds no images, so it is not a class")
        if loose := [name for name in files if is_image(name)]:
            self.notes.append(
                f"{len(loose):,} images in {self.root / prefix} are in no class folder: {some_of(loose, 3)}"
            )
        if others:
            self.notes.append(f"{len(others):,} files have no image suffix and are left out: {some_of(others, 3)}")

    def dataset(self, layout: str) -> DataSet:
        classes = sorted(self._classes)
        spellings = Counter(name.casefold() for name in classes)
        if alike := [name for name in classes if spellings[name.casefold()] > 1]:
            self.notes.append(f"these classes differ only in letter case, and are kept apart: {some_of(alike)}")
        position = np.argsort([self._classes[name] for name in classes]).astype(np.int32)
        splits = {
            name: Split(LooseFiles(self.root), files, position[labels]) for name, (files, labels) in self.splits.items()
        }
        return DataSet(layout, self.root, classes, splits, self.notes)


def split_folders(root: Path, folders: Iterable[str]) -> dict[str, str]:
    """Which of the folders is which split."""
    found: dict[str, str] = {}
    for name in folders:
        split = SPLIT_NAMES.get(name.strip().lower())
        if split and has_images(root / name):
            if split in found:
                raise NormvitError(f"{root} has two {split} folders, {found[split]} and {name}. Merge or move one.")
            found[split] = name
    return found


def matches(query: Query) -> list[Match]:
    root = query.source.root
    if query.file or wrapped_in(root):
        return []
    return [Match("folders of images", Split, lambda: read_class_folders(root))]


def wrapped_in(root: Path) -> Path | None:
    """Unpacking an archive often leaves the data inside one more folder."""
    folders, files = listing(root)
    if len(folders) != 1 or folders[0].lower() in SPLIT_NAMES or any(map(is_image, files)):
        return None
    inner_folders, inner_files = listing(root / folders[0])
    return root / folders[0] if inner_folders and not any(map(is_image, inner_files)) else None


def read_class_folders(root: Path) -> DataSet:
    folders, files = listing(root)
    splits = split_folders(root, folders)
    others = [name for name in folders if name not in splits.values() and has_images(root / name)]
    nested = {split: name for split, name in splits.items() if has_class_folders(root / name)}
    collector = Collector(root)
    if not splits and not others:
        if any(map(is_image, files)):
            raise NormvitError(
                f"The images in {root} have no labels. Put them in a folder a class, or add a label table."
            )
        raise NormvitError(f"{root} holds no images. It should have a folder of images for each class.")
    if others and not nested:
        # Here a folder called train or test is a class like the others.
        collector.add_class_folders("all", "")
        return collector.dataset("class folders")
    if others and len(splits) == 1:
        raise NormvitError(
            f"In {root}, {some_of(list(splits.values()))} could be a split or a class beside {some_of(others)}. "
            "Name the other splits val and test, or put all the class folders inside a folder called train."
        )
    for split, name in splits.items():
        if split in nested:
            collector.add_class_folders(split, f"{name}/")
        elif split == "test" and nested:
            collector.notes.append(f"{root / name} has no class folders and is left out")
        else:
            raise NormvitError(f"The images in {root / name} have no labels. Use a folder a class, or a label table.")
    if others:
        collector.notes.append(f"these folders are not splits and are left out: {some_of(others)}")
    return collector.dataset("class folders in splits")


def has_class_folders(folder: Path) -> bool:
    return any(has_images(os.path.join(folder, name)) for name in listing(folder)[0])

"""Class folders, alone, inside split folders, or with split folders inside them."""

from collections.abc import Collection
from typing import NamedTuple

from normvit.data.discovery.inventory import Inventory
from normvit.data.discovery.labels_above import advice_on_labels_above
from normvit.data.discovery.scan import Match, NearMiss, Scan, Strength
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.collectors import ClassCollector
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.split_names import (
    are_verdicts,
    is_container,
    split_in,
    split_named,
    without_split,
    words,
)
from normvit.data.masking.pairs import find_pairs, holds_masks
from normvit.data.sources.names import join
from normvit_runtime.console import some_of
from normvit_runtime.files.listing import canonical

_UNLABELLED = {"unlabeled", "unlabelled", "unlabel", "unsup", "unsupervised", "unsorted", "unannotated", "nolabel"}
_UNLABELLED |= {"predict", "pred", "prediction", "predictions", "inference", "tolabel", "topredict"}


class ClassFolder(NamedTuple):
    split: str
    folder: str
    label: str


def matches(scan: Scan) -> list[Match]:
    if scan.file or not scan.inventory.image_count():
        return []
    notes: list[str] = []
    found = _Layout(scan, notes).class_folders()
    pairs = find_pairs(scan)
    masks = pairs.every_mask if pairs else frozenset[str]()
    if masks:
        found = [one for one in found if any(name not in masks for name in scan.inventory.images(one.folder))]
    classes = sorted({one.label for one in found})
    if not classes or (masks and len(classes) < 2):
        return []
    # Where masks lie in the class folders themselves, the folders' names are as good a label as they are.
    equal = bool(pairs and pairs.beside and len({one.label for one in found if _has(scan, one, masks)}) > 1)
    equal = equal and bool(pairs and len(pairs.layers[0].masks) > len(found))  # Not with a folder for each photo.
    evidence = f"{len(classes):,} folders of images: {some_of(classes, 4)}"
    strength = Strength.CERTAIN if equal else Strength.NAMES
    return [Match(evidence, Split, lambda: _read(scan, found, masks, notes), strength)]


def _has(scan: Scan, one: ClassFolder, masks: Collection[str]) -> bool:
    return any(name in masks for name in scan.inventory.images(one.folder))


def _read(scan: Scan, found: list[ClassFolder], masks: Collection[str], notes: list[str]) -> DataSet:
    collector = ClassCollector(scan.source)
    collector.notes += notes
    for split, folder, label in found:
        for name in scan.source.images(folder):
            if name not in masks:
                collector.add(split, name, label)
    layout = "class folders" if list(collector.splits) == ["all"] else "class folders in splits"
    return with_listed_splits(collector.dataset(layout), scan)


def class_folders_in(inventory: Inventory, split: str, folder: str) -> list[ClassFolder]:
    return [ClassFolder(split, join(folder, name), canonical(name)) for name in inventory.image_folders(folder)]


class _Layout:
    """Tells the folders that are classes from those that are splits, containers, masks or unlabelled."""

    def __init__(self, scan: Scan, notes: list[str]) -> None:
        self.scan, self.inventory, self.path, self.notes = scan, scan.inventory, scan.source.path, notes
        # Then any name is a class, unless it is a split that holds classes.
        self.trusting = scan.read_options.format == "folders"

    def class_folders(self, top: str = "") -> list[ClassFolder]:
        names = self.inventory.image_folders(top)
        if not names:
            raise self._unlabelled(top)
        splits = self._splits(top, names)
        others = [name for name in names if name not in splits.values()]
        if any(self.inventory.image_folders(join(top, name)) for name in splits.values()):
            if others and len(splits) == 1 and self._could_be_classes(top, others):
                raise NearMiss(
                    f"In {self.path(top)}, {some_of(list(splits.values()))} could be a split or a class beside "
                    f"{some_of(others)}. Name the other splits val and test, or put all the class folders inside a "
                    "folder called train."
                )
            return self._in_splits(top, splits)
        if not others or (len(splits) > 1 and not self.trusting):
            raise self._unlabelled(join(top, next(iter(splits.values()))))
        if len(names) == 1 and len(self.inventory.image_folders(join(top, names[0]))) > 1:
            return self.class_folders(join(top, names[0]))
        if inner := self._splits_in_classes(top, names) or self._splits_in_names(top, names):
            return inner
        self._note_parallel_folders(top, names)
        return self._classes("all", top)

    def _unlabelled(self, folder: str) -> NearMiss:
        return NearMiss(
            advice_on_labels_above(self.scan.source)
            or f"The images in {self.path(folder)} have no labels. Put them in a folder a class, or add a label table."
        )

    def _splits(self, top: str, names: list[str]) -> dict[str, str]:
        # A name such as cats_train is a split's if another split has the same class folders.
        inner = {name: set(self.inventory.image_folders(join(top, name))) for name in names if split_in(name)}
        twins = {a for a in inner for b in inner if split_in(a) != split_in(b) and inner[a] & inner[b]}
        named = {name: split_in(name) if name in twins else split_named(name) for name in names}
        named = {name: split for name, split in named.items() if split != "val" or not are_verdicts(names)}
        found: dict[str, str] = {}
        for name, split in named.items():
            if split and found.setdefault(split, name) != name:
                raise NearMiss(
                    f"{self.path(top)} has two {split} folders, {found[split]} and {name}. Merge or move one."
                )
        return found

    def _could_be_classes(self, top: str, names: list[str]) -> bool:
        return any(not self._not_a_class(join(top, name)) for name in names)

    def _in_splits(self, top: str, splits: dict[str, str]) -> list[ClassFolder]:
        found: list[ClassFolder] = []
        for split in sorted(splits, key=lambda split: split != "train"):
            folder = join(top, splits[split])
            while len(inner := self.inventory.image_folders(folder)) == 1:
                if not (split_in(inner[0]) == split or is_container(inner[0])):
                    break
                folder = join(folder, inner[0])
            known = {one.label for one in found}
            unknown = len(inner) == 1 and bool(known) and inner[0].lower() == "unknown" and inner[0] not in known
            if inner and not unknown and (classes := self._classes(split, folder)):
                found += classes
            elif split == "test" and len(splits) > 1:
                self.notes.append(f"{self.path(folder)} has no class folders and is left out")
            else:
                raise self._unlabelled(folder)
        return found

    def _splits_in_classes(self, top: str, names: list[str]) -> list[ClassFolder]:
        """cat/train, cat/test, dog/train and so on."""
        inner = {name: self.inventory.image_folders(join(top, name)) for name in names}
        if len(names) < 2 or not all(parts and all(map(split_named, parts)) for parts in inner.values()):
            return []
        kept = {one.folder for one in self._classes("all", top)}
        return [
            ClassFolder(split_named(part) or "", f"{join(top, name)}/{part}", canonical(name))
            for name, parts in inner.items()
            for part in parts
            if join(top, name) in kept
        ]

    def _splits_in_names(self, top: str, names: list[str]) -> list[ClassFolder]:
        """cat_train, cat_test, dog_train and so on, or trainA and testA."""
        found = [ClassFolder(split_in(name) or "", join(top, name), canonical(without_split(name))) for name in names]
        trained = {one.label for one in found if one.split == "train"}
        others = [one for one in found if one.split != "train"]
        fits = len(trained) > 1 and others and all(one.split and one.label in trained for one in others)
        kept = {one.folder for one in self._classes("all", top)} if fits and not self.trusting else set()
        return [one for one in found if one.folder in kept]

    def _note_parallel_folders(self, top: str, names: list[str]) -> None:
        """They may be splits or folds under names of their own."""
        inner = {tuple(self.inventory.image_folders(join(top, name))) for name in names}
        if len(names) > 1 and len(inner) == 1 and len(shared := inner.pop()) > 1 and not self.trusting:
            self.notes.append(
                f"the classes are {some_of(names)}, though each holds the folders {some_of(shared)}. If those are the "
                "classes, call the outer folders train, val and test"
            )

    def _classes(self, split: str, folder: str) -> list[ClassFolder]:
        found = []
        for one in class_folders_in(self.inventory, split, folder):
            if is_container(one.label) and not self.trusting:
                raise NearMiss(
                    f"Nothing labels the images in {self.path(one.folder)}. Put them in a folder a class, or add "
                    f"label files. If {one.label} is a class, add --format folders."
                )
            if not self.trusting and (masks := self._masks_without_photos(one.folder)):
                raise NearMiss(
                    f"{self.path(masks)} holds masks, and no image has the name of one. Give each image one mask "
                    f"of its own name. If {one.label} is a class, add --format folders."
                )
            if reason := self._not_a_class(one.folder):
                self.notes.append(
                    f"{self.path(one.folder)} {reason}, so it is not a class (--format folders makes it one)"
                )
            else:
                found.append(one)
        for name in self.inventory.folders[folder].folders:
            if not self.inventory.image_count(join(folder, name)):
                self.notes.append(f"{self.path(join(folder, name))} holds no images, so it is not a class")
        return found

    def _masks_without_photos(self, folder: str) -> str | None:
        """A folder for each case may hold images/ and masks/."""
        inner = [] if find_pairs(self.scan) else self.inventory.image_folders(folder)
        beside = len(inner) > 1 or self.inventory.folders[folder].image_count
        return next((join(folder, n) for n in inner if beside and holds_masks(self.scan, join(folder, n))), None)

    def _is_class_of_that_name(self, folder: str) -> bool:
        """Such as valid beside invalid, or a folder called test in every split."""
        parent, _, name = folder.rpartition("/")
        if split_named(name) == "val" and are_verdicts(self.inventory.image_folders(parent)):
            return True
        top, _, split = parent.rpartition("/")
        splits = [join(top, one) for one in self.inventory.image_folders(top) if split_in(one) and split_in(split)]
        return len(splits) > 1 and all(self.inventory.image_count(join(one, name)) for one in splits)

    def _not_a_class(self, folder: str) -> str | None:
        name = folder.rpartition("/")[2]
        said = [word for word in words(name) if not is_container(word)]
        if self.trusting:
            return None
        if "".join(said) in _UNLABELLED or (said and said[-1] == "pred"):
            return "holds unlabelled images"
        # A train is also a vehicle.
        if split_named(name) and name.lower() != "train" and not self._is_class_of_that_name(folder):
            return "is a split with no labels"
        return "holds masks" if holds_masks(self.scan, folder) else None

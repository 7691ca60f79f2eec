"""Tells the folders that are classes from those that are splits, shards, masks or unlabelled images."""

import re

from normvit.data.discovery.labels_above import advice_on_labels_above
from normvit.data.discovery.scan import NearMiss, Scan
from normvit.data.formats.class_folders.parse import ClassFolder, class_folders_in
from normvit.data.labels.split_names import has_invalid_class, is_container, split_in, split_named, without_split, words
from normvit.data.masking.pairs import find_pairs, holds_masks
from normvit.data.sources.names import join
from normvit.data.sources.parquet import Parquet
from normvit.data.sources.tar import Tar
from normvit_runtime.console import some_of
from normvit_runtime.files.listing import canonical

_UNLABELLED = {"unlabeled", "unlabelled", "unlabel", "unsup", "unsupervised", "unsorted", "unannotated", "nolabel"}
_UNLABELLED |= {"predict", "pred", "prediction", "predictions", "inference", "tolabel", "topredict"}


class Layout:
    """Finds a data set's class folders, adding a note for each folder that it leaves out."""

    def __init__(self, scan: Scan, notes: list[str]) -> None:
        self.scan, self.inventory, self.path, self.notes = scan, scan.inventory, scan.source.path, notes
        # With --format folders, any name is a class, unless it is a split that holds classes.
        self.forced = scan.read_options.format == "folders"

    def class_folders(self, top: str = "") -> list[ClassFolder]:
        """Return the class folders below `top`, or raise NearMiss."""
        names = self.inventory.image_folders(top)
        if not names:
            raise self._no_labels_error(top)
        splits = self._splits(top, names)
        others = [name for name in names if name not in splits.values()]
        if any(self.inventory.image_folders(join(top, name)) for name in splits.values()):
            if others and len(splits) == 1 and not all(self._why_not_a_class(join(top, name)) for name in others):
                raise NearMiss(
                    f"In {self.path(top)}, {some_of(list(splits.values()))} could be a split or a class beside "
                    f"{some_of(others)}. Name the other splits val and test, or put all the class folders inside a "
                    "folder called train."
                )
            return self._in_splits(top, splits)
        if not others or (len(splits) > 1 and not self.forced):
            raise self._no_labels_error(join(top, next(iter(splits.values()))))
        if len(names) == 1 and len(self.inventory.image_folders(join(top, names[0]))) > 1:
            return self.class_folders(join(top, names[0]))
        if inner := self._splits_in_classes(top, names) or self._splits_in_names(top, names):
            return inner
        self._note_parallel_folders(top, names)
        return self._classes("all", top)

    def _no_labels_error(self, folder: str) -> NearMiss:
        return NearMiss(
            advice_on_labels_above(self.scan.source)
            or f"The images in {self.path(folder)} have no labels. Add a folder for each class, or a label table."
        )

    def _splits(self, top: str, names: list[str]) -> dict[str, str]:
        """Map each split to its folder among `names`."""
        # A name such as cats_train is a split if another split has the same class folders.
        inner = {name: set(self.inventory.image_folders(join(top, name))) for name in names if split_in(name)}
        twins = {a for a in inner for b in inner if split_in(a) != split_in(b) and inner[a] & inner[b]}
        named = {name: split_in(name) if name in twins else split_named(name) for name in names}
        named = {name: split for name, split in named.items() if split != "val" or not has_invalid_class(names)}
        found: dict[str, str] = {}
        for name, split in named.items():
            if split and found.setdefault(split, name) != name:
                raise NearMiss(
                    f"{self.path(top)} has two {split} folders, {found[split]} and {name}. Merge or move one."
                )
        return found

    def _in_splits(self, top: str, splits: dict[str, str]) -> list[ClassFolder]:
        """Read the layout train/cat, val/cat. A test folder without classes is left out."""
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
                raise self._no_labels_error(folder)
        return found

    def _splits_in_classes(self, top: str, names: list[str]) -> list[ClassFolder]:
        """Read the layout cat/train, cat/test. Return nothing for any other."""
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
        """Read the layout cat_train, cat_test, or trainA, testA. Return nothing for any other."""
        found = [ClassFolder(split_in(name) or "", join(top, name), canonical(without_split(name))) for name in names]
        trained = {one.label for one in found if one.split == "train"}
        others = [one for one in found if one.split != "train"]
        fits = len(trained) > 1 and others and all(one.split and one.label in trained for one in others)
        kept = {one.folder for one in self._classes("all", top)} if fits and not self.forced else set()
        return [one for one in found if one.folder in kept]

    def _note_parallel_folders(self, top: str, names: list[str]) -> None:
        """Warn if all classes have the same subfolders, since they may really be splits or folds."""
        inner = {tuple(self.inventory.image_folders(join(top, name))) for name in names}
        if len(names) > 1 and len(inner) == 1 and len(shared := inner.pop()) > 1 and not self.forced:
            self.notes.append(
                f"the classes are {some_of(names)}, though each holds the folders {some_of(shared)}. If those are the "
                "classes, call the outer folders train, val and test"
            )

    def _classes(self, split: str, folder: str) -> list[ClassFolder]:
        """Return the subfolders that are classes, or raise NearMiss if one shows that this is another format."""
        found = []
        for one in class_folders_in(self.inventory, split, folder):
            if not self.forced and (cause := self._other_format(one)):
                raise NearMiss(f"{cause} If {one.label} is a class, add --format folders.")
            if reason := self._why_not_a_class(one.folder):
                self.notes.append(
                    f"{self.path(one.folder)} {reason}, so it is not a class (--format folders makes it one)"
                )
            else:
                found.append(one)
        for name in self.inventory.folders[folder].folders:
            if not self.inventory.image_count(join(folder, name)):
                self.notes.append(f"{self.path(join(folder, name))} holds no images, so it is not a class")
        return found

    def _other_format(self, one: ClassFolder) -> str | None:
        """Say why a folder belongs to another format whose labels were not found, if it does."""
        contents, (storage, _) = self.inventory.folders[one.folder], self.scan.source.locate(one.folder)
        # Shards are numbered, or hold a file beside each image. ImageNet's n01440764.tar is a class.
        is_shard = re.search(r"(?<![a-z\d])\d{3,}$", one.label) or 0 < contents.image_count <= contents.suffixes.total()
        is_archive = isinstance(storage, Tar | Parquet) and storage.root.stem == one.label
        if is_container(one.label) or (is_archive and is_shard):
            return f"Nothing labels the images in {self.path(one.folder)}. Add label files, or a folder for each class."
        # A folder for each case may hold images/ and masks/.
        inner = [] if find_pairs(self.scan) else self.inventory.image_folders(one.folder)
        for folder in (join(one.folder, name) for name in inner if len(inner) > 1 or contents.image_count):
            if holds_masks(self.scan, folder):
                return f"{self.path(folder)} holds masks, and no image has the name of one. Name each after its image."
        return None

    def _is_class_named_like_split(self, folder: str) -> bool:
        """Return whether a folder named like a split is a class: `valid` beside `invalid`, or `test` in each split."""
        parent, _, name = folder.rpartition("/")
        if split_named(name) == "val" and has_invalid_class(self.inventory.image_folders(parent)):
            return True
        top, _, split = parent.rpartition("/")
        splits = [join(top, one) for one in self.inventory.image_folders(top) if split_in(one) and split_in(split)]
        return len(splits) > 1 and all(self.inventory.image_count(join(one, name)) for one in splits)

    def _why_not_a_class(self, folder: str) -> str | None:
        """Return the reason why a folder is not a class, or None if it is one."""
        name = folder.rpartition("/")[2]
        parts = [word for word in words(name) if not is_container(word)]
        if self.forced:
            return None
        if "".join(parts) in _UNLABELLED or (parts and parts[-1] == "pred"):
            return "holds unlabelled images"
        # Allow `train` as a class name.
        if split_named(name) and name.lower() != "train" and not self._is_class_named_like_split(folder):
            return "is a split with no labels"
        return "holds masks" if holds_masks(self.scan, folder) else None

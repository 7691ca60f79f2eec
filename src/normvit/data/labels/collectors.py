"""Gathers the labels that a format reads, image by image, into a data set."""

import dataclasses
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from normvit.data.labels.dataset import DataSet, Split, objects_array
from normvit.data.labels.tags import TagSplit, tag_matrix
from normvit.data.sources import ImageSource
from normvit.data.sources.names import Names
from normvit_runtime.console import some_of


class ClassCollector:
    """Gathers (split, file, class) and numbers the classes in the order of their names."""

    def __init__(self, source: ImageSource) -> None:
        self.source = source
        self.notes: list[str] = []
        self.splits: dict[str, tuple[Names, array[int]]] = {}
        self._classes: dict[str, int] = {}

    def add(self, split: str, file: str, label: str) -> None:
        if split not in self.splits:
            self.splits[split] = Names(), array("i")
        names, labels = self.splits[split]
        names.append(file)
        labels.append(self._classes.setdefault(label, len(self._classes)))

    def dataset(self, layout: str, by_number: bool = False) -> DataSet:
        """With `by_number`, classes that are all numbers keep the order of those."""
        numbered = by_number and all(name.isdecimal() for name in self._classes)
        classes = sorted(self._classes, key=int) if numbered else sorted(self._classes)
        self.notes += case_notes(classes)
        position = np.argsort([self._classes[name] for name in classes]).astype(np.int32)
        splits = {name: Split(self.source, files, position[labels]) for name, (files, labels) in self.splits.items()}
        return DataSet(layout, self.source.root, classes, splits, self.notes)


def case_notes(classes: Sequence[str]) -> list[str]:
    plain = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in classes}
    spellings = Counter(plain.values())
    alike = [name for name in classes if spellings[plain[name]] > 1]
    return [f"these classes differ only in letter case or form, and are kept apart: {some_of(alike)}"] if alike else []


def tag_dataset(
    source: ImageSource, layout: str, splits: Mapping[str, Mapping[str, Iterable[str]]], known: Iterable[str] = ()
) -> DataSet:
    """From the tags of each file of each split. `known` are classes even where no image has them."""
    classes = sorted({*known, *(tag for files in splits.values() for tags in files.values() for tag in tags)})
    position = {name: index for index, name in enumerate(classes)}
    made: dict[str, Split] = {}
    for split, files in splits.items():
        rows = [[position[tag] for tag in tags] for tags in files.values()]
        made[split] = TagSplit(source, Names(files), tag_matrix(rows, len(classes)))
    notes = case_notes(classes)
    if negatives := sum(int((~split.targets.any(1)).sum()) for split in made.values()):
        notes.append(f"{negatives:,} images have no label, and count as negatives of every class")
    return DataSet(layout, source.root, classes, made, notes)


def in_folder_order(split: Split, skipped: str = "") -> Split:
    """By class and then by name, as class folders are, so that shuffling images into shards changes no result.

    A name counts from after its first `skipped`.
    """

    def key(index: int) -> str:
        name = split.files[index].rpartition("/")[2]
        return name.partition(skipped)[2] if skipped else name

    order = np.argsort(split.targets, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(split.targets[order])) + 1)
    return split.subset(np.concatenate([sorted(members.tolist(), key=key) for members in classes]))


def with_groups(dataset: DataSet, groups: Mapping[str, str]) -> DataSet:
    """`groups` has each file's group, where it has one."""
    if not groups:
        return dataset
    splits = {
        name: dataclasses.replace(split, groups=objects_array([groups.get(file, "") for file in split.files]))
        for name, split in dataset.splits.items()
    }
    trained = {groups.get(file) for file in splits["train"].files} if "train" in splits else set()
    for name, split in splits.items():
        if name != "train" and (shared := sorted({groups[f] for f in split.files if f in groups} & trained)):
            dataset.notes.append(
                f"{len(shared):,} groups are in both train and {name}, which flatters a score: {some_of(shared)}"
            )
    return dataclasses.replace(dataset, splits=splits)

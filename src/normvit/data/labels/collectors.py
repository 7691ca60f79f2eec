"""Builds classification and multi-label data sets from the labels that a format reads."""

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
    """Collects each image's split and class, and builds a data set from them."""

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
        """Build the data set, with its classes sorted by name or, if `by_number` and all are numbers, by value."""
        numbered = by_number and all(name.isdecimal() for name in self._classes)
        classes = sorted(self._classes, key=int) if numbered else sorted(self._classes)
        self.notes += case_notes(classes)
        position = np.argsort([self._classes[name] for name in classes]).astype(np.int32)
        splits = {name: Split(self.source, files, position[labels]) for name, (files, labels) in self.splits.items()}
        return DataSet(layout, self.source.root, classes, splits, self.notes)


def case_notes(classes: Sequence[str]) -> list[str]:
    """Return a note if some class names differ only in letter case or Unicode form."""
    folded = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in classes}
    spellings = Counter(folded.values())
    alike = [name for name in classes if spellings[folded[name]] > 1]
    return [f"these classes differ only in letter case or form, and are kept apart: {some_of(alike)}"] if alike else []


def tag_dataset(
    source: ImageSource, layout: str, splits: Mapping[str, Mapping[str, Iterable[str]]], known: Iterable[str] = ()
) -> DataSet:
    """Build a multi-label data set from each split's files and tags. `known` are classes even if unused."""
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
    """Sort a split by class and file name, as class folders are, so that the storage changes no result.

    The part of a name up to the first `skipped` is ignored.
    """

    def key(index: int) -> str:
        name = split.files[index].rpartition("/")[2]
        return name.partition(skipped)[2] if skipped else name

    order = np.argsort(split.targets, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(split.targets[order])) + 1)
    return split.subset(np.concatenate([sorted(members.tolist(), key=key) for members in classes]))


def with_groups(dataset: DataSet, groups: Mapping[str, str]) -> DataSet:
    """Attach each file's group to the splits, with a note if a group is in train and in another split."""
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

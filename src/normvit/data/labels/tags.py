"""Multi-label splits, in which an image has any number of classes."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import DataSet, Split


@dataclass(frozen=True)
class TagSplit(Split):
    """Multi-label images. `targets` is a uint8 matrix of images by classes; a row of zeros is a negative."""

    kind: ClassVar[str] = "several labels per image"

    def read(self, index: int, min_side: int | None) -> tuple[Image.Image, np.ndarray]:
        return self.image(index, min_side), self.targets[index].copy()

    def label_text(self, index: int, classes: Sequence[str]) -> str:
        return ", ".join(classes[i] for i in np.flatnonzero(self.targets[index]).tolist())

    def strata(self) -> np.ndarray:
        """Return each image's rarest label, so that rare labels reach both sides of a hold-out."""
        rarest_first = np.argsort(self.targets.sum(0), kind="stable")
        first = self.targets[:, rarest_first].argmax(1)
        return np.where(self.targets.any(1), rarest_first[first], self.targets.shape[1])

    def counts(self, classes: int) -> np.ndarray:
        return self.targets.sum(0, dtype=np.int64)

    def relabelled(self, new_index: np.ndarray, classes: int | None = None) -> Split:
        kept = np.flatnonzero(new_index >= 0)
        targets = np.zeros((len(self), classes or int(new_index.max()) + 1), np.uint8)
        targets[:, new_index[kept]] = self.targets[:, kept]
        return dataclasses.replace(self, targets=targets)


def tag_matrix(tags: Sequence[Iterable[int]], classes: int) -> np.ndarray:
    """Build a TagSplit's targets from each image's class indices."""
    targets = np.zeros((len(tags), classes), np.uint8)
    for row, indices in zip(targets, tags, strict=True):
        row[list(indices)] = 1
    return targets


def as_tags(dataset: DataSet) -> DataSet:
    """Convert a data set with one class per image to a multi-label one."""
    splits: dict[str, Split] = {}
    for name, split in dataset.splits.items():
        targets = tag_matrix(split.targets[:, None].tolist(), len(dataset.classes))
        splits[name] = TagSplit(split.source, split.files, targets, groups=split.groups)
    return dataclasses.replace(dataset, splits=splits)

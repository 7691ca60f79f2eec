"""Turns objects with outlines into segmentation masks."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.masks import IGNORED, MaskSplit
from normvit.data.labels.objects import Annotations, ObjectSplit, as_rle
from normvit_runtime.masks.classes import BACKGROUND, BACKGROUND_NAMES
from normvit_runtime.masks.run_lengths import Patch


@dataclass(frozen=True)
class PaintedSplit(ObjectSplit):
    """A split whose objects are read as one mask of classes. Later objects cover earlier ones; crowds are ignored."""

    background: int

    @property
    def labels(self) -> type[Split]:
        return MaskSplit

    def read(self, index: int, min_side: int | None) -> tuple[Image.Image, np.ndarray]:  # type: ignore[override]
        image, objects = super().read(index, min_side)
        masks = objects.masks or [as_rle(None, box, image.size) for box in objects.boxes]
        classes = np.full(image.size[::-1], self.background, np.int16)
        for mask, label, crowd in zip(masks, objects.labels, objects.crowd, strict=True):
            patch = Patch.of(mask)
            classes[patch.place][patch.pixels > 0] = IGNORED if crowd else label
        return image, classes

    def counts(self, classes: int) -> np.ndarray:
        """Return each class's pixels. Where objects overlap, both count."""
        pixels = np.zeros(classes, np.int64)
        for entry in self.targets:
            if entry.size:
                areas = _areas(entry)
                np.add.at(pixels, entry.labels[~entry.crowd], areas[~entry.crowd])
                pixels[self.background] += max(entry.size[0] * entry.size[1] - areas.sum(), 0)
        return pixels

    def relabelled(self, new_index: np.ndarray, classes: int | None = None) -> Split:
        moved = super().relabelled(new_index, classes)
        return dataclasses.replace(self, targets=moved.targets, background=int(new_index[self.background]))


def _areas(entry: Annotations) -> np.ndarray:
    shapes = entry.unpacked_shapes() or [None] * len(entry.boxes)
    masks = (as_rle(shape, box, entry.size or (1, 1)) for shape, box in zip(shapes, entry.boxes, strict=True))
    return np.array([rle.area(mask) for mask in masks], np.int64)


def painted(dataset: DataSet) -> DataSet:
    """Return a data set of outlined objects as a segmentation data set, whose first class is the background."""
    classes = [BACKGROUND, *(name for name in dataset.classes if name not in BACKGROUND_NAMES)]
    position = np.array([classes.index(name) if name in classes else 0 for name in dataset.classes], np.int32)
    splits: dict[str, Split] = {
        name: PaintedSplit(split.source, split.files, split.relabelled(position).targets, 0, groups=split.groups)
        for name, split in dataset.splits.items()
    }
    ids = list(range(len(classes)))
    layout = f"{dataset.layout}, painted as masks"
    return dataclasses.replace(dataset, layout=layout, classes=classes, splits=splits, ids=ids, has_masks=False)

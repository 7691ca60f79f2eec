"""A data set and its splits in memory, whatever format they were read from."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from normvit.data.sources import ImageSource
from normvit.data.sources.names import Names
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.images.pixels import DEFAULT, Decoding
from normvit_runtime.images.reader import decode_image, upright_size
from normvit_runtime.read_options import ReadOptions


@dataclass(frozen=True)
class Split:
    """Images with one class each, whose indices are in `targets`. Other kinds of labels subclass it."""

    # The kind of labels, in words for a message.
    kind: ClassVar[str] = "one class per image"

    source: ImageSource
    files: Names
    targets: np.ndarray
    # Each image's group, such as its patient. A group stays on one side of a hold-out.
    groups: np.ndarray | None = field(default=None, kw_only=True)
    decoding: Decoding = field(default=DEFAULT, kw_only=True)

    def __len__(self) -> int:
        return len(self.files)

    @property
    def labels(self) -> type["Split"]:
        """The kind of labels, given as `Split` or one of its subclasses. It decides the task."""
        return type(self)

    @property
    def root(self) -> Path:
        return self.source.root

    def path(self, index: int) -> str:
        """Return an image's path for messages. It may be inside an archive, so only `read` can open it."""
        return self.source.path(self.files[index])

    def read(self, index: int, min_side: int | None) -> tuple[Image.Image, Any]:
        """Decode an image and return it with its labels. It may be reduced, to a short side of `min_side` or more."""
        return self.image(index, min_side), int(self.targets[index])

    def image(self, index: int, min_side: int | None = None) -> Image.Image:
        return decode_image(self.source.image(self.files[index]), min_side, self.decoding)

    def size(self, index: int) -> tuple[int, int]:
        """Return an image's width and height after EXIF rotation, from its header."""
        return upright_size(self.source.image(self.files[index]))

    def sources(self, index: int) -> list[str]:
        """Return the names in `source` of the files that `read` opens."""
        return [self.files[index]]

    def label_text(self, index: int, classes: Sequence[str]) -> str:
        """Return an image's labels as text, which a run stores to notice changes."""
        return classes[self.targets[index]]

    def strata(self) -> np.ndarray:
        """Return a number for each image, by which a hold-out is stratified."""
        return self.targets

    def counts(self, classes: int) -> np.ndarray:
        """Return how often each class occurs."""
        return np.bincount(self.targets, minlength=classes)

    def relabelled(self, new_index: np.ndarray, classes: int | None = None) -> "Split":
        """Return a copy in which class i is `new_index[i]`, of `classes` in all. A dropped class maps to -1."""
        return dataclasses.replace(self, targets=new_index[self.targets])

    def subset(self, indices: np.ndarray) -> "Split":
        files, groups = Names(self.files[i] for i in indices), None if self.groups is None else self.groups[indices]
        return dataclasses.replace(self, files=files, targets=self.targets[indices], groups=groups)


@dataclass(frozen=True)
class DataSet:
    """Labelled images. `splits` has the keys train, val and test, or just `all` if the data has no splits."""

    # The format in words, for messages.
    layout: str
    root: Path
    classes: list[str]
    splits: dict[str, Split]
    notes: list[str] = field(default_factory=list)
    # Errors in the labels. `check` lists them, and every other command refuses the data.
    faults: list[str] = field(default_factory=list)
    # The user's own number for each class: a COCO category id, or a mask value.
    ids: list[int] = field(default_factory=list)
    ignore_index: int | None = None
    has_masks: bool = False
    # The files that the labels came from.
    label_files: Names = field(default_factory=Names)
    # The options that it was read with, which a run stores.
    read_options: ReadOptions = field(default_factory=ReadOptions)
    # The format's name, the evidence for it, and the number of unused files by suffix.
    format: str = ""
    evidence: str = ""
    unused: dict[str, int] = field(default_factory=dict)
    # What messages call it: the label file that was given as DATA, or else its folder or archive.
    name: str = ""

    @property
    def labels(self) -> type[Split]:
        """The data set's kind of labels, given as `Split` or one of its subclasses."""
        return next(iter(self.splits.values())).labels

    def with_classes(self, known: Sequence[str], split: str) -> Split:
        """Return a split relabelled with the indices of `known`. Classes match by name, never by position."""
        position = {name: index for index, name in enumerate(known)}
        present = self.splits[split].counts(len(self.classes)) > 0
        unknown = [name for name, used in zip(self.classes, present, strict=True) if used and name not in position]
        if unknown:
            raise NormvitError(
                f"{self.name} has images of {some_of(unknown)}, which the model is not trained on; its classes are "
                f"{some_of(known, 10)}. Classes match by name: rename or remove these, or train on them."
            )
        new_index = np.array([position.get(name, -1) for name in self.classes], np.int32)
        return self.splits[split].relabelled(new_index, len(known))


def objects_array(items: Sequence[Any]) -> np.ndarray:
    """Return a one-dimensional array of objects, even if they are sequences."""
    return np.fromiter(items, dtype=object, count=len(items))

"""Checks that every class of a training split has an image that can be decoded."""

from collections.abc import Sequence

import numpy as np

from normvit.data.labels.dataset import Split
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.tags import TagSplit
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError, UnreadableImage

# Lets a JPEG decode at an eighth of its size.
_MIN_SIDE = 16


def require_readable_classes(train: Split, classes: Sequence[str]) -> None:
    """Raise if all the images of a class are unreadable, since a model would list a class that it never saw.

    Each class's images are tried until one decodes, so a sound set costs at most one image per class.
    """
    images, labels = occurrences(train)
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    errors, lost = dict[int, str](), dict[str, str]()

    def decodes(index: int) -> bool:
        if index not in errors:
            try:
                train.read(index, _MIN_SIDE)
                errors[index] = ""
            except UnreadableImage as error:
                errors[index] = str(error)
        return not errors[index]

    for label, members in zip(present.tolist(), np.split(images[order], starts[1:]), strict=False):
        if not any(map(decodes, members.tolist())):
            lost[classes[label]] = errors[int(members[0])]
    if lost:
        raise NormvitError(
            f"No training image of {some_of(list(lost))} can be read, so a model cannot learn "
            f"{'them' if len(lost) > 1 else 'it'}. Convert or restore the images, or remove the class.\n"
            f"{next(iter(lost.values()))}"
        )


def occurrences(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Return the image index and the class index of every label. Crowds are neither learned nor scored, so are none."""
    if isinstance(split, ObjectSplit):
        own = [entry.labels[~entry.crowd] for entry in split.targets]
        return np.repeat(np.arange(len(own)), list(map(len, own))), np.concatenate(own)
    if isinstance(split, TagSplit):
        images, labels = np.nonzero(split.targets)
        return images, labels
    if isinstance(split, MaskSplit):
        images, values = np.nonzero(split.pixels * (split.table >= 0))
        return images, split.table[values]
    return (np.arange(len(split)), split.targets) if split.labels is Split else (np.zeros(0, int), np.zeros(0, int))

"""A classifier's training images, labelled or not, each with what the teacher made of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit.tasks.pretraining.cache import StoredRow
from normvit.tasks.pretraining.targets import Layout

# The most that the teacher's probabilities count for a labelled image, whose label thus stays the likeliest class.
_MOST_SOFT = 0.5


class SoftTarget(NamedTuple):
    """The class probabilities to learn for an image, and the teacher's features of it, if it was run on it."""

    probabilities: np.ndarray
    features: ArrayLike | None


@dataclass(frozen=True)
class TaughtImages:
    """The labelled training images and then the unlabelled ones, with a `SoftTarget` each."""

    labelled: Split
    unlabelled: Split | None
    classes: int
    # By the index of each image that the teacher was run on: its probabilities, and where its features are stored.
    outputs: dict[int, tuple[np.ndarray, StoredRow]]
    layout: Layout
    # How much the teacher counts, from 0 to 1.
    trust: float

    def __len__(self) -> int:
        return len(self.labelled) + len(self.unlabelled or ())

    def read(self, index: int, min_side: int | None, /) -> tuple[Image.Image, SoftTarget]:
        if self.unlabelled and index >= len(self.labelled):
            return self.unlabelled.image(index - len(self.labelled), min_side), SoftTarget(*self.outputs[index])
        image, label = self.labelled.read(index, min_side)
        truth = np.asarray(label if np.ndim(label) else np.arange(self.classes) == label, np.float32)
        if index not in self.outputs:
            return image, SoftTarget(truth, None)
        probabilities, features = self.outputs[index]
        return image, SoftTarget(truth + _MOST_SOFT * self.trust * (probabilities - truth), features)

"""Images without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from normvit.data.labels.dataset import Split


@dataclass(frozen=True)
class Unlabelled(Split):
    """Images without labels. Each one's target is its index in the whole set, which keys the teacher's cache."""

    kind: ClassVar[str] = "no labels (`normvit pretrain` takes such images)"

    def label_text(self, index: int, classes: Sequence[str]) -> str:
        return ""

    def strata(self) -> np.ndarray:
        return np.zeros(len(self), int)

    def counts(self, classes: int) -> np.ndarray:
        return np.zeros(classes, int)

    def relabelled(self, new_index: np.ndarray, classes: int | None = None) -> Split:
        return self

"""The default settings of a multi-label classifier."""

from typing import Any, ClassVar

from normvit.tasks.balance import imbalance
from normvit.tasks.classification.defaults import IMBALANCED, ClassifierDefaults


class MultilabelDefaults(ClassifierDefaults):
    """A classifier's defaults, with whole images, and with rare labels weighted in the loss."""

    # Smoothing would give each absent label a floor that is above a rare label's whole frequency.
    fixed: ClassVar[dict[str, Any]] = {"label_smoothing": 0.0}

    def _usual(self) -> dict[str, Any]:
        is_imbalanced = imbalance(self.context.train.targets.sum(0)) >= IMBALANCED
        return super()._usual() | {"balance": "weights" if is_imbalanced else None} | self._resizing("squash")

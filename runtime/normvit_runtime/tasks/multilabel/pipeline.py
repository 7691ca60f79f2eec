"""Turns a multi-label model's logits into a score for each label."""

from collections.abc import Sequence

import numpy as np

from normvit_runtime.backends import Backend
from normvit_runtime.tasks.multilabel.prediction import Labels
from normvit_runtime.tasks.pipeline import Pipeline

# For a label whose threshold was not chosen on validation images.
DEFAULT_THRESHOLD = 0.5


class MultilabelPipeline(Pipeline):
    prediction = Labels

    @property
    def thresholds(self) -> np.ndarray:
        """The least score at which an image has each label."""
        return np.array(self.card.details.get("thresholds", [DEFAULT_THRESHOLD] * len(self.card.classes)))

    def predict(self, backend: Backend, inputs: Sequence[np.ndarray]) -> list[Labels]:
        logits = self.outputs(backend, inputs)["logits"]
        with np.errstate(over="ignore"):
            scores = np.nan_to_num(1 / (1 + np.exp(-logits)))
        return [Labels(self.card.classes, row, self.thresholds) for row in scores]

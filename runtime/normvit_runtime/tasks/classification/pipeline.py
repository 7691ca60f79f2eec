"""Turns a classifier's logits into each image's likeliest classes."""

from collections.abc import Sequence

import numpy as np

from normvit_runtime.backends import Backend
from normvit_runtime.tasks.classification.prediction import KEPT_CLASSES, Likeliest, TopClasses
from normvit_runtime.tasks.pipeline import Pipeline

_SHOWN_CLASSES = 5


class ClassificationPipeline(Pipeline):
    prediction = TopClasses

    def predict(self, backend: Backend, inputs: Sequence[np.ndarray]) -> list[TopClasses]:
        logits = self.outputs(backend, inputs)["logits"]
        with np.errstate(invalid="ignore"):
            weights = np.exp(logits - logits.max(1, keepdims=True))
            probabilities = np.nan_to_num(weights / weights.sum(1, keepdims=True))
        indices = np.argsort(-probabilities, kind="stable")[:, :KEPT_CLASSES].astype(np.int32)
        return [
            TopClasses(
                self.card.classes, row.indices[:_SHOWN_CLASSES].tolist(), row.scores[:_SHOWN_CLASSES].tolist(), row
            )
            for row in map(Likeliest, indices, np.take_along_axis(probabilities, indices, 1))
        ]

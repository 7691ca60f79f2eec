"""Turns a classifier's logits into each image's likeliest classes."""

import math
from collections.abc import Sequence

import numpy as np

from normvit_runtime.backends import Backend
from normvit_runtime.tasks.classification.prediction import KEPT_CLASSES, Likeliest, TopClasses
from normvit_runtime.tasks.pipeline import Pipeline

_SHOWN_CLASSES = 5


class ClassificationPipeline(Pipeline):
    prediction = TopClasses

    def predict(self, backend: Backend, inputs: Sequence[np.ndarray]) -> list[TopClasses]:
        return [self._top_classes(logits) for logits in self.outputs(backend, inputs)["logits"]]

    def _top_classes(self, logits: np.ndarray) -> TopClasses:
        """Rank one image's classes. If a logit is NaN or the highest is infinite, every probability is zero."""
        if math.isfinite(highest := logits.max()):
            probabilities = np.exp(logits - highest)
            probabilities /= probabilities.sum()
        else:
            probabilities = np.zeros_like(logits)
        indices = (-probabilities).argsort(kind="stable")[:KEPT_CLASSES]
        scores = probabilities[indices]
        shown = indices[:_SHOWN_CLASSES].tolist(), scores[:_SHOWN_CLASSES].tolist()
        return TopClasses(self.card.classes, *shown, Likeliest(indices.astype(np.int32), scores))

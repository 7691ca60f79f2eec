"""A multi-label model's prediction: a score for each label."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from normvit_runtime.drawing import overlays
from normvit_runtime.tasks.prediction import Prediction


@dataclass(frozen=True)
class Labels(Prediction):
    columns = ("label", "score")
    has_min_score = True

    classes: list[str]
    # Both have a value for each class.
    scores: np.ndarray
    thresholds: np.ndarray

    @property
    def chosen(self) -> list[int]:
        """The classes that reach their thresholds, the likeliest first."""
        order = np.argsort(-self.scores, kind="stable")
        return order[(self.scores >= self.thresholds)[order]].tolist()

    def as_dict(self) -> dict[str, Any]:
        scores = dict(zip(self.classes, self.scores.tolist(), strict=True))
        return {"labels": [self.classes[index] for index in self.chosen], "scores": scores}

    def rows(self) -> list[dict[str, Any]]:
        return [{"label": self.classes[index], "score": float(self.scores[index])} for index in self.chosen]

    def summary(self) -> str:
        return ", ".join(f"{row['label']} {row['score']:.3f}" for row in self.rows()) or "no label"

    def above(self, min_score: float | None) -> Self:
        return self if min_score is None else replace(self, thresholds=np.full(len(self.classes), min_score))

    def drawn(self, image: Image.Image) -> Image.Image:
        canvas, top = image.copy(), 0.0
        for index in self.chosen:
            text = f"{overlays.shortened(self.classes[index])} {self.scores[index]:.2f}"
            top = overlays.tag(canvas, (0, top), text, overlays.colour(index))
        return canvas

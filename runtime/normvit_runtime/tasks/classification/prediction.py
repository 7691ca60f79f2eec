"""A classifier's prediction: an image's likeliest classes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from normvit_runtime.drawing import overlays
from normvit_runtime.tasks.prediction import Prediction

# Scoring keeps this many of an image's probabilities and takes the others for 0, to limit its memory.
KEPT_CLASSES = 100


class Likeliest(NamedTuple):
    """Class indices and their probabilities, the highest first."""

    indices: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class TopClasses(Prediction):
    columns = ("label", "score")

    classes: list[str]
    # The likeliest first.
    indices: list[int]
    scores: list[float]
    # The same for up to KEPT_CLASSES, for scoring.
    likeliest: Likeliest

    def as_dict(self) -> dict[str, Any]:
        top = [{"label": self.classes[i], "score": score} for i, score in zip(self.indices, self.scores, strict=True)]
        return top[0] | {"top": top}

    def rows(self) -> list[dict[str, Any]]:
        return [self.as_dict()]

    def summary(self) -> str:
        return f"{self.classes[self.indices[0]]}  {self.scores[0]:.3f}"

    def drawn(self, image: Image.Image) -> Image.Image:
        canvas, text = image.copy(), f"{overlays.shortened(self.classes[self.indices[0]])} {self.scores[0]:.2f}"
        overlays.tag(canvas, (0, 0), text, overlays.colour(self.indices[0]))
        return canvas

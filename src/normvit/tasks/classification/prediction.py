"""The likeliest classes of an image."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from normvit.plots import overlays
from normvit.tasks.prediction import Prediction


@dataclass(frozen=True)
class TopClasses(Prediction):
    columns = ("label", "score")

    classes: list[str]
    # The likeliest first.
    indices: list[int]
    scores: list[float]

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

"""A detector's prediction: the objects in an image."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from normvit_runtime.drawing.objects import with_objects
from normvit_runtime.masks.outlines import Outline, traced
from normvit_runtime.masks.run_lengths import Patch
from normvit_runtime.tasks.prediction import Prediction

RAISE_LIMIT = "raise --max-objects (for an ONNX file, at export)"


class Found(NamedTuple):
    """One object, in the original image's pixels. `bbox` is COCO's x, y, width, height, and `mask` its RLE."""

    label: int
    bbox: list[float]
    score: float
    mask: dict[str, Any] | None = None

    def as_coco(self, category_id: int) -> dict[str, Any]:
        mask = {} if self.mask is None else {"segmentation": self.mask}
        return {"category_id": category_id, "bbox": self.bbox, "score": self.score} | mask

    @property
    def box(self) -> list[float]:
        """The box as x1, y1, x2, y2."""
        x, y, width, height = self.bbox
        return [x, y, round(x + width, 2), round(y + height, 2)]

    def polygons(self) -> list[np.ndarray]:
        if self.mask is None:
            return []
        pixels, left, top = Patch.of(self.mask)
        return [polygon + np.array([left, top]) for polygon in traced(pixels > 0)]


@dataclass(frozen=True)
class FoundObjects(Prediction):
    columns = ("label", "category_id", "score", "x1", "y1", "x2", "y2")
    has_coco_results = has_outlines = has_min_score = True

    classes: list[str]
    # The user's own category id for each class.
    ids: list[int]
    # The highest score first.
    objects: list[Found]
    # If --max-objects cut the list short, the score at which it did.
    cut_at: float | None = None
    # The least score at which each class is shown by default.
    thresholds: Sequence[float] = ()
    # What --max-objects must exceed to give more. Tiles have a limit each, so it can be more than one limit.
    limit: int = 0

    def as_dict(self) -> dict[str, Any]:
        return {
            "objects": [
                {"label": self.classes[found.label], **found.as_coco(self.ids[found.label]), "box": found.box}
                for found in self.objects
            ]
        }

    def rows(self) -> list[dict[str, Any]]:
        return [entry | dict(zip(self.columns[-4:], entry["box"], strict=True)) for entry in self.as_dict()["objects"]]

    def summary(self) -> str:
        counts = Counter(self.classes[found.label] for found in self.objects)
        return ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "no objects"

    def drawn(self, image: Image.Image) -> Image.Image:
        return with_objects(image, self.as_dict()["objects"], self.classes)

    def above(self, min_score: float | None) -> Self:
        least = self.thresholds if min_score is None else [min_score] * len(self.classes)
        objects = [found for found in self.objects if found.score >= least[found.label]]
        cut_at = None if (self.cut_at or 0) < min(least) else self.cut_at
        return dataclasses.replace(self, objects=objects, cut_at=cut_at)

    def warning(self) -> str | None:
        if self.cut_at is None:
            return None
        return (
            f"the limit on objects was reached at a score of {self.cut_at:.2f}; {RAISE_LIMIT} above "
            f"{self.limit:,} to find any more"
        )

    def outlines(self) -> list[Outline]:
        return [Outline(found.label, found.box, found.polygons()) for found in self.objects]

    def coco_results(self) -> list[dict[str, Any]]:
        return [found.as_coco(self.ids[found.label]) for found in self.objects]


def xywh(box: Sequence[float]) -> list[float]:
    return [round(value, 2) for value in (box[0], box[1], box[2] - box[0], box[3] - box[1])]

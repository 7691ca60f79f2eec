"""Turns a detector's rows into objects in the image's own coordinates."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from normvit_runtime.backends import Backend
from normvit_runtime.backends.onnx import OnnxBackend
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.overrides import Overrides
from normvit_runtime.tasks.dense import DensePipeline, Input, Resized
from normvit_runtime.tasks.detection import masks, seams
from normvit_runtime.tasks.detection.prediction import Found, FoundObjects, xywh
from normvit_runtime.tasks.prediction import MIN_SCORE

USUAL_LIMIT = 100
# A detector drops the objects that score no more than this, unless it is asked for them.
USUAL_FLOOR = 0.05


def limit_of(card: Card) -> int:
    """Return the most objects that the model finds in one image or tile."""
    return card.max_objects or USUAL_LIMIT


class DetectionPipeline(DensePipeline):
    prediction = FoundObjects
    overridable = DensePipeline.overridable | {"max_objects", "nms_iou"}

    def __init__(self, card: Card, **backend_options: float) -> None:
        super().__init__(card)
        self._backend_options = backend_options

    @property
    def thresholds(self) -> list[float]:
        """The least score at which an object of each class is reported."""
        return self.card.details.get("thresholds", [MIN_SCORE] * len(self.card.classes))

    def _overridden_card(self, overrides: Overrides) -> Card:
        card = super()._overridden_card(overrides)
        return card if overrides.nms_iou is None else card.model_copy(update={"nms_iou": overrides.nms_iou})

    def down_to(self, min_score: float | None, backend: Backend) -> Self:
        if min_score is None or min_score >= USUAL_FLOOR:
            return self
        if isinstance(backend, OnnxBackend):
            warn(f"an ONNX file gives only objects that score above {USUAL_FLOOR}. Its run or a .nvt file goes lower")
            return self
        return type(self)(self.card, min_score=min_score)

    def predict(self, backend: Backend, inputs: Sequence[Input]) -> list[FoundObjects]:
        return [self._prediction(backend, image) for image in inputs]

    def _prediction(self, backend: Backend, image: Input) -> FoundObjects:
        found, limit = [self._found(backend, piece) for piece in self.pieces(image)], self.card.max_objects
        cuts = [objects[-1].score for objects in found if len(objects) == limit_of(self.card)]
        if isinstance(image, Resized):
            objects = found[0]
        else:
            objects = seams.joined(self.tile_boxes(image), found, image.size, self.card.nms_iou)
        if limit and len(objects) > limit:
            objects, cuts = objects[:limit], [*cuts, objects[limit].score]
        cut_at, reached = max(cuts, default=None), max(len(objects), limit_of(self.card))
        return FoundObjects(self.card.classes, self.card.ids, objects, cut_at, self.thresholds, reached)

    def _found(self, backend: Backend, image: Resized) -> list[Found]:
        """Return the objects in one image or tile. Rows with a score of 0 are padding."""
        batches = self.outputs(backend, [image.pixels], **self._backend_options)
        output = {name: batch[0] for name, batch in batches.items()}
        (width, height), (rows, columns) = image.original, image.pixels.shape[:2]
        boxes = output["boxes"] * np.array([width / columns, height / rows] * 2, np.float32)
        boxes, found = np.minimum(boxes, np.array([width, height] * 2, np.float32)), []
        kept = np.flatnonzero((output["scores"] > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1))
        values = (array[kept].tolist() for array in (output["labels"], boxes, output["scores"]))
        for row, label, box, score in zip(kept, *values, strict=True):
            mask = None
            if "masks" in output:
                mask = masks.enlarged(output["masks"][row], boxes[row], image.original).encoded(image.original)
            found.append(Found(int(label), xywh(box), score, mask))
        return found

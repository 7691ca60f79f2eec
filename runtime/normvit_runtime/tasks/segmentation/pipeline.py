"""Turns a segmenter's logits into a mask at the image's own size."""

from collections.abc import Sequence

import numpy as np

from normvit_runtime.backends import Backend
from normvit_runtime.tasks.dense import DensePipeline, Input, Resized
from normvit_runtime.tasks.segmentation.prediction import PixelClasses
from normvit_runtime.tasks.segmentation.winners import blended_winners, winners


class SegmentationPipeline(DensePipeline):
    prediction = PixelClasses

    def predict(self, backend: Backend, inputs: Sequence[Input]) -> list[PixelClasses]:
        card, meaning = self.card, self.card.read_options.masks
        colours = meaning.values if meaning and meaning.channel == "colour" else ()
        return [PixelClasses(card.classes, card.ids, self._mask(backend, image), colours) for image in inputs]

    def _mask(self, backend: Backend, image: Input) -> np.ndarray:
        def logits(piece: Resized) -> np.ndarray:
            return np.moveaxis(self.outputs(backend, [piece.pixels])["logits"][0], 0, -1)

        if isinstance(image, Resized):
            return winners(logits(image), image.original)
        tile = self.card.preprocessing.tile or max(image.size)
        return blended_winners(lambda box: logits(self.resized(image.crop(box))), image.size, tile)

"""The default settings of a segmenter."""

import statistics
from typing import Any

from normvit.tasks import balance, tiles
from normvit.tasks.defaults import clamp
from normvit.tasks.dense_defaults import DenseDefaults

# Classes are balanced from this ratio of pixels. A background several times any object is learned well without help.
_IMBALANCED = 20
# Where the background has this share of all pixels, the other classes are taken to be small flaws in it.
_SPARSE = 0.95
# Tiles across an image's long side, so that each shows as much detail as a whole image would at the usual size.
_TILES_A_SIDE, _SMALLEST_TILE = 2.5, 96


class SegmentationDefaults(DenseDefaults):
    """A segmenter's default settings, which balance rare classes, and tile images that are nearly all background."""

    chosen = DenseDefaults.chosen | {"balance", "vflip", "color_jitter"}

    def choose(self) -> dict[str, Any]:
        context, chosen, on_cpu = self.context, super().choose(), self.context.on_cpu
        counts = context.train.counts(len(context.dataset.classes))
        if balance.imbalance(counts) < _IMBALANCED:
            return chosen
        chosen["balance"] = "both"
        tile = 16 * round(statistics.median(map(max, context.sizes)) / _TILES_A_SIDE / 16)
        is_sized = context.given.keys() & {"tile", "img_size", "short_side", "crop_size"}
        if is_sized or counts.max() < _SPARSE * counts.sum() or tile < _SMALLEST_TILE or not context.is_distilled_nano:
            return chosen
        # Tiles can be aimed at the rare classes. Cropping in training alone scores worse, since MVN's statistics of a
        # whole image differ from those of a crop.
        an_epoch = len(context.train) * tiles.mean_draws(context.sizes, tile)
        chosen |= {"tile": tile, "img_size": min(tile, 128 if on_cpu else 320), "batch_size": 8 if on_cpu else 16}
        chosen |= {"epochs": clamp((15_000 if on_cpu else 150_000) / an_epoch, 3, 100), "color_jitter": 0.3}
        return chosen | self._vertical_flips()

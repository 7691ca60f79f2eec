"""The default settings of a segmenter."""

import statistics
from typing import Any, ClassVar

from normvit.tasks import balance, tiles
from normvit.tasks.defaults import clamp, explain
from normvit.tasks.dense_defaults import DenseDefaults

# Classes are balanced from this ratio of pixels. A background several times any object is learned well without help.
_IMBALANCED = 20
# Where the background has this share of all pixels, the other classes are taken to be small flaws in it.
_SPARSE = 0.95
# Tiles across an image's long side, so that each shows as much detail as a whole image would at the usual size.
_TILES_A_SIDE, _SMALLEST_TILE = 2.5, 96
# Tiles are for flaws that are narrower than this at the usual image size, in pixels, and not for rare large objects.
_FLAW_WIDTH = 24


class SegmentationDefaults(DenseDefaults):
    """A segmenter's default settings, which balance rare classes, and tile images that are nearly all background."""

    task = "segmentation"
    chosen = DenseDefaults.chosen | {"balance", "vflip", "color_jitter"}
    # The finest feature map has a stride of 4.
    least_width: ClassVar[int] = 6
    needs_whole_objects: ClassVar[bool] = False

    def choose(self) -> dict[str, Any]:
        context, chosen, on_cpu = self.context, super().choose(), self.context.on_cpu
        counts = context.train.counts(len(context.dataset.classes))
        if balance.imbalance(counts) < _IMBALANCED:
            return chosen
        chosen["balance"] = "both"
        tile = 16 * round(statistics.median(map(max, context.sizes)) / _TILES_A_SIDE / 16)
        has_flaws = counts.max() >= _SPARSE * counts.sum() and context.is_distilled_nano
        has_flaws = has_flaws and min(self._widths.values(), default=_FLAW_WIDTH) < _FLAW_WIDTH
        if not has_flaws or self.has_measured_size or tile < _SMALLEST_TILE or self._needs_whole_images:
            return chosen
        narrowest = f"the narrowest class is {min(self._widths.values()):.0f} px wide"
        explain(
            "inspect",
            f"--tile {tile}",
            f"{counts.max() / counts.sum():.1%} of the pixels are of one class, and {narrowest}",
        )
        # Tiles can be aimed at the rare classes. Cropping in training alone scores worse, since MVN's statistics of a
        # whole image differ from those of a crop.
        an_epoch = len(context.train) * tiles.mean_draws(context.sizes, tile)
        chosen |= {"tile": tile, "img_size": min(tile, 128 if on_cpu else 320), "batch_size": 8 if on_cpu else 16}
        chosen["epochs"] = clamp((15_000 if on_cpu else 150_000) / an_epoch, 3, 100)
        return chosen | self._harmless_changes()

    def _harmless_changes(self) -> dict[str, Any]:
        """Return colour jitter and vertical flips, each unless it changes the classes."""
        evidence, given, chosen = self._evidence, self.context.given, {}
        assert evidence is not None
        if "color_jitter" not in given:
            harm = evidence.probe.colour_harms()
            explain("colour", "--color-jitter 0" if harm else "varied", harm.evidence)
            chosen["color_jitter"] = 0.0 if harm else 0.3
        if self._mirror_harms:
            return chosen
        if "vflip" not in given and self._vertical_flips() and (harm := evidence.flip_harms(vertical=True)):
            explain("vflip", "--vflip 0", harm.evidence)
            return chosen
        return chosen | self._vertical_flips()

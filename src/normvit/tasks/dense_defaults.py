"""The default settings that detection and segmentation share."""

import statistics
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from normvit.recipes.settings import Settings
from normvit.tasks import tiles
from normvit.tasks.defaults import Defaults, clamp, explain
from normvit_runtime.console import some_of

if TYPE_CHECKING:
    from normvit.tasks.evidence.objects import ObjectEvidence
    from normvit.tasks.evidence.probe import Finding

# The settings that fix the scale at which images are seen.
_SIZES = frozenset({"tile", "img_size", "short_side", "crop_size"})
_LEAST_TILE_SIZE, _MOST_ZOOM = 256, 3


class DenseDefaults(Defaults):
    """The defaults of a model with a head on its feature maps. With --tile, tiles are counted in place of images."""

    chosen = Defaults.chosen | {"batch_stats", "freeze_stages", "optimizer", "tile", "hflip"}
    task: ClassVar[str]
    # Objects narrower than this, in pixels of the model's input, are mostly missed.
    least_width: ClassVar[int] = 12
    needs_whole_objects: ClassVar[bool] = True

    def choose(self) -> dict[str, Any]:
        context, on_cpu, warm = self.context, self.context.on_cpu, self.context.asked.starts_trained
        tile = context.given.get("tile", context.earlier.preprocessing.tile if context.earlier else None)
        enlarged = self._for_small_objects() if self._widths and not tile else {}
        tile, self.has_measured_size = enlarged.get("tile", tile), bool(enlarged)
        images = round(len(context.train) * tiles.mean_draws(context.sizes, tile))
        least_epochs = 3 if "tile" in enlarged else 12
        chosen: dict[str, Any] = {
            "img_size": self._usual_size,
            "batch_size": 2 if images < 32 else 4 if images < 2_000 else 8 if on_cpu else 16,
            "epochs": clamp((5_000 if warm else 12_000) * (1 if on_cpu else 10) / images, least_epochs, 100),
            # Two images a device give poor statistics: keep trained ones, or else pool new ones over the devices.
            "batch_stats": "frozen" if warm else "sync",
        }
        if tile:
            chosen |= {"tile": tile, "img_size": clamp(min(tile, max(map(max, context.sizes))), 64, 4096)}
        chosen |= enlarged
        if (harm := self._mirror_harms) is not None:
            explain("mirror", "--hflip 0" if harm else "on", harm.evidence)
            chosen |= {"hflip": 0.0} if harm else {}
        if context.dinov2_blocks:
            # A new head's first gradients would spoil DINOv2's features.
            chosen["freeze_stages"] = context.dinov2_blocks
        elif context.is_distilled_nano:
            # Muon moves the weights far. Frozen statistics then stop normalizing, and StarReLU squares what is left
            # at each layer, up to infinity.
            chosen |= {"optimizer": "muon", "batch_stats": "sync"}
        return chosen

    @property
    def _usual_size(self) -> int:
        """The image size without small objects: that of an earlier model of this task, or else the images' own."""
        context, earlier = self.context, self.context.earlier
        if earlier is not None and earlier.task == self.task:
            return earlier.preprocessing.size
        return clamp(context.median_side(max, 32), 64, 320 if context.on_cpu else 800)

    @cached_property
    def _evidence(self) -> "ObjectEvidence | None":
        """A sample of the labelled regions, or None for a toy run."""
        from normvit.tasks.evidence.objects import ObjectEvidence
        from normvit.tasks.evidence.sampling import is_worth_measuring

        context = self.context
        if not is_worth_measuring(len(context.train), context.given.get("img_size", self._usual_size)):
            return None
        return ObjectEvidence(context.train, context.classes, context.asked.seed)

    @cached_property
    def _mirror_harms(self) -> "Finding | None":
        return None if "hflip" in self.context.given or self._evidence is None else self._evidence.flip_harms()

    @cached_property
    def _widths(self) -> dict[int, float]:
        """Each class's median width in pixels at the usual image size. Empty if the user gave a size."""
        if self.context.given.keys() & _SIZES or self._evidence is None:
            return {}
        return {label: share * self._usual_size for label, share in self._evidence.widths().items()}

    @property
    def _needs_whole_images(self) -> bool:
        """Whether two classes are told apart by their sides of the image, which a tile does not show."""
        return self._evidence is not None and bool(self._evidence.keep_sides(of_centre=False))

    def _for_small_objects(self) -> dict[str, Any]:
        """Return the image size, and any tile, that shows small objects well enough. Nothing if the usual size does."""
        assert self._evidence is not None
        widths, usual, least = self._widths, self._usual_size, self.least_width
        small = [width for width in widths.values() if width < least]
        names = some_of([self.context.classes[label] for label, width in widths.items() if width < least], 3)
        evidence = (
            f"at the usual {usual} px, most objects are under {least} px wide in {len(small)} of the {len(widths)} "
            f"classes that were measured{f': {names}' if names else ''}"
        )
        # Everyday scenes have small classes too: a quarter to a third of those in COCO and CamVid.
        if 2 * len(small) < len(widths) and 4 * sum(width < least / 2 for width in small) < len(widths):
            explain("size", "as usual", evidence)
            return {}
        side, most = statistics.median(map(max, self.context.sizes)), 640 if self.context.on_cpu else 1344
        width = max(statistics.median(small) * side / usual, 1)
        # Enlarging past the image's own pixels adds no detail, so it stops at the least width.
        zoom = min(1.6 * least / width, max(least / width, 1), _MOST_ZOOM)
        longest = self._evidence.longest() * side if self.needs_whole_objects else 0
        if longest * zoom > most:
            # A box is not learned from a small part of it, so the largest must still fit in a tile.
            zoom = max(most / longest, usual / side)
        if side * zoom <= max(most, usual) + 1 or self._needs_whole_images:
            chosen = {"img_size": clamp(32 * round(side * zoom / 32), usual, 2 * most)}
        else:
            # Twice the length of the longest objects, so that most tiles that touch one hold it whole.
            size = clamp(32 * round(2 * longest * zoom / 32), _LEAST_TILE_SIZE, most)
            chosen = {"tile": round(size / zoom), "img_size": size}
        explain("size", " ".join(f"--{name.replace('_', '-')} {value}" for name, value in chosen.items()), evidence)
        return chosen

    def learning_rate(self, settings: Settings) -> float:
        if settings.optimizer == "sgd":
            return 0.01 * min(settings.batch_size / 32, 8) ** 0.5
        is_small = self.context.is_distilled_nano and settings.optimizer == "muon"
        return (3e-4 if settings.starts_trained and not is_small else 1e-3) * min(settings.batch_size / 4, 4) ** 0.5

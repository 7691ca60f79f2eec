"""The default settings that detection and segmentation share."""

from typing import Any

from normvit.recipes.settings import Settings
from normvit.tasks import tiles
from normvit.tasks.defaults import Defaults, clamp


class DenseDefaults(Defaults):
    """The defaults of a model with a head on its feature maps. With --tile, tiles are counted in place of images."""

    chosen = Defaults.chosen | {"batch_stats", "freeze_stages", "optimizer", "tile"}

    def choose(self) -> dict[str, Any]:
        context, on_cpu, warm = self.context, self.context.on_cpu, self.context.asked.starts_trained
        tile = context.given.get("tile", context.earlier.preprocessing.tile if context.earlier else None)
        images = round(len(context.train) * (tiles.mean_draws(context.sizes, tile) if tile else 1))
        chosen = {
            "img_size": clamp(context.median_side(max, 32), 64, 320 if on_cpu else 800),
            "batch_size": 2 if images < 32 else 4 if images < 2_000 else 8 if on_cpu else 16,
            "epochs": clamp((5_000 if warm else 12_000) * (1 if on_cpu else 10) / images, 12, 100),
            # Two images a device give poor statistics: keep trained ones, or else pool new ones over the devices.
            "batch_stats": "frozen" if warm else "sync",
        }
        if tile:
            chosen |= {"tile": tile, "img_size": clamp(min(tile, max(map(max, context.sizes))), 64, 4096)}
        if context.dinov2_blocks:
            # A new head's first gradients would spoil DINOv2's features.
            chosen["freeze_stages"] = context.dinov2_blocks
        elif context.is_distilled_nano:
            # Muon moves the weights far. Frozen statistics then stop normalizing, and StarReLU squares what is left
            # at each layer, up to infinity.
            chosen |= {"optimizer": "muon", "batch_stats": "sync"}
        return chosen

    def learning_rate(self, settings: Settings) -> float:
        if settings.optimizer == "sgd":
            return 0.01 * min(settings.batch_size / 32, 8) ** 0.5
        is_small = self.context.is_distilled_nano and settings.optimizer == "muon"
        return (3e-4 if settings.starts_trained and not is_small else 1e-3) * min(settings.batch_size / 4, 4) ** 0.5

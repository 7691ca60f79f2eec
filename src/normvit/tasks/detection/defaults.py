"""The default settings of a detector."""

import math
from typing import Any

from normvit.recipes.settings import Settings
from normvit.tasks import tiles
from normvit.tasks.dense_defaults import DenseDefaults
from normvit_runtime.tasks.detection.pipeline import USUAL_LIMIT

# Mosaics are against overfitting, which a short run does not reach.
_LEAST_EPOCHS_FOR_MOSAICS = 30
# About as many as a run with no flags takes on a few hundred images.
USUAL_STEPS = 800
_NANOS = ("mvformer_nano", "vibid_nano")


class DetectionDefaults(DenseDefaults):
    """The dense defaults, with a higher `max_objects` for crowded images, and the light head's own schedule."""

    task = "detection"
    chosen = DenseDefaults.chosen | {"max_objects", "mosaic"}

    def choose(self) -> dict[str, Any]:
        chosen, most = super().choose(), max(len(entry.labels) for entry in self.context.train.targets)
        if most > USUAL_LIMIT and "tile" not in chosen:
            # Half as many again, since false alarms take up places too.
            chosen["max_objects"] = USUAL_LIMIT * math.ceil(1.5 * most / USUAL_LIMIT)
        if self.context.asked.head == "light":
            if self.context.on_cpu and self.context.asked.starts_trained:
                # About ten minutes of one core, or less, for a few hundred images.
                chosen["epochs"] = max(round(chosen["epochs"] * 2 / 3), min(chosen["epochs"], 12))
            if self.context.given.get("epochs", chosen["epochs"]) >= _LEAST_EPOCHS_FOR_MOSAICS:
                chosen["mosaic"] = 0.5
        if self._tunes_light_nano:
            chosen |= {"optimizer": "muon", "batch_stats": "sync"}
        return chosen

    def learning_rate(self, settings: Settings) -> float:
        # Imported here so that --help and `check` run without torch.
        from normvit.weights.files import card_in
        from normvit.weights.starts.detector import FromBundledDetector

        if self._tunes_light_nano and settings.optimizer == "muon":
            # A new head needs a high rate, at which a trained detector forgets what it knew.
            earlier = card_in(settings.weights) if settings.weights else self.context.earlier
            is_trained = FromBundledDetector.is_asked_for(settings) or (earlier is not None and earlier.head == "light")
            # In a short run, the low rate would not move it far enough.
            boost = min(max(USUAL_STEPS / self._steps(settings), 1) ** 0.5, 4)
            return 1e-3 * (boost if is_trained else 4) * min(settings.batch_size / 4, 4) ** 0.5
        return super().learning_rate(settings)

    def _steps(self, settings: Settings) -> int:
        draws = tiles.mean_draws(self.context.sizes, settings.tile)
        return settings.steps or settings.epochs * math.ceil(len(self.context.train) * draws / settings.batch_size)

    @property
    def _tunes_light_nano(self) -> bool:
        """Whether the model is a nano with the light head, and starts from trained weights of any kind."""
        asked = self.context.asked
        return asked.head == "light" and asked.starts_trained and asked.model.partition(".")[0] in _NANOS

"""The default settings of a detector."""

import math
from typing import Any

from normvit.tasks.dense_defaults import DenseDefaults
from normvit_runtime.tasks.detection.pipeline import USUAL_LIMIT


class DetectionDefaults(DenseDefaults):
    """The dense defaults, with a higher `max_objects` for crowded images."""

    chosen = DenseDefaults.chosen | {"max_objects"}

    def choose(self) -> dict[str, Any]:
        chosen, most = super().choose(), max(len(entry.labels) for entry in self.context.train.targets)
        if most > USUAL_LIMIT and "tile" not in chosen:
            # Half as many again, since false alarms take up places too.
            chosen["max_objects"] = USUAL_LIMIT * math.ceil(1.5 * most / USUAL_LIMIT)
        return chosen

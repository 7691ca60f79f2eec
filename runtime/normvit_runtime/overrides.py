"""What a user may change about a trained model when predicting or scoring with it."""

from dataclasses import asdict, dataclass
from typing import Literal

from normvit_runtime import tiles
from normvit_runtime.errors import NormvitError

LARGEST_SIZE = 4096
_LIMITS = {"tile": (tiles.SMALLEST, 10**6), "img_size": (4, LARGEST_SIZE), "max_objects": (1, 10**5), "nms_iou": (0, 1)}

Tile = int | Literal["none"] | None


@dataclass(frozen=True)
class Overrides:
    """The values of --tile, --img-size, --max-objects and --nms-iou. None keeps the model's own."""

    tile: Tile = None
    img_size: int | None = None
    max_objects: int | None = None
    nms_iou: float | None = None

    def check(self, task: str, allowed: frozenset[str]) -> None:
        for name, value in asdict(self).items():
            flag, (least, most) = f"--{name.replace('_', '-')}", _LIMITS[name]
            if value is not None and name not in allowed:
                raise NormvitError(f"{flag} means nothing to a model for {task}. Leave it out.")
            if value is not None and (name, value) != ("tile", "none") and not least <= value <= most:
                raise NormvitError(f"{flag} must be from {least:,} to {most:,}.")

"""What a task is told, to choose its defaults from."""

from dataclasses import dataclass
from typing import Any

from normvit.data.labels.dataset import DataSet, Split
from normvit.models import bundled, dinov2
from normvit.recipes.settings import Settings
from normvit_runtime.card import Card


@dataclass(frozen=True)
class RunContext:
    # The user's settings over the plain defaults, and those alone that the user gave.
    asked: Settings
    given: dict[str, Any]
    dataset: DataSet
    train: Split
    # Width and height of some of the training images.
    sizes: list[tuple[int, int]]
    on_cpu: bool
    # The card of the run that --init names.
    earlier: Card | None
    # More than one where large images are trained on in tiles.
    draws_an_image: float = 1.0

    @property
    def images(self) -> int:
        """In an epoch."""
        return round(len(self.train) * self.draws_an_image)

    @property
    def is_distilled_nano(self) -> bool:
        """Whether the model is a nano that starts from the bundled weights, or from a run of `pretrain`."""
        asked, is_pretraining = self.asked, self.earlier is not None and not self.earlier.classes
        return bundled.has_weights(asked.model) and (is_pretraining or (asked.pretrained and asked.weights is None))

    @property
    def dinov2_blocks(self) -> int | None:
        return dinov2_blocks(self.asked)


def dinov2_blocks(settings: Settings) -> int | None:
    """How deep the model is, if it starts from a DINOv2 that is named as on the hub, or from a run of one."""
    is_warm = settings.init is not None or (settings.is_warm and settings.model in dinov2.DEPTHS)
    return dinov2.depth_of(settings.model) if is_warm else None

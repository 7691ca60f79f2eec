"""What a task is told, to choose its defaults from."""

from dataclasses import dataclass
from typing import Any

from normvit.data.dataset import DataSet, Split
from normvit.models import bundled, dinov2
from normvit.recipes.settings import Settings
from normvit.runs.card import Card


@dataclass(frozen=True)
class Facts:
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
        """How deep the model is, if it starts from DINOv2's weights by the name that they have on the hub."""
        return dinov2.DEPTHS.get(self.asked.model) if self.asked.is_warm else None

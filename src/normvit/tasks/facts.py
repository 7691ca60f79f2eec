"""What a task is told, to choose its defaults from."""

from dataclasses import dataclass
from typing import Any

from normvit.data.dataset import DataSet, Split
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

    @property
    def images(self) -> int:
        return len(self.train)

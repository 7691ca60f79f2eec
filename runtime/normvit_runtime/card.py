"""All that is needed, beside its weights, to rebuild a trained model and feed it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from normvit_runtime.images.pixels import Decoding
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.read_options import ReadOptions
from normvit_runtime.version import parse_document


class Holdout(BaseModel):
    """How the validation images were set aside, so that `evaluate` can find them again."""

    fraction: float
    seed: int
    fingerprint: str


class Card(BaseModel):
    task: str
    # A name that timm has registered. Never one on a hub, so that opening a model reads nothing but its own files.
    architecture: str = Field(pattern=r"^[^:/]+$")
    arguments: dict[str, Any] = {}
    classes: list[str]
    preprocessing: Preprocessing
    holdout: Holdout | None = None
    # A retrofit: each replaced norm's layout and channels, so that loading never depends on surveying it again.
    mvn: dict[str, tuple[Literal["channels last", "channels first"], int]] = {}
    binorm: bool = False
    # What stands on the timm model's feature maps, if the timm model is not the whole.
    head: str | None = None
    head_width: int = 256
    anchor_size: int = 32
    # The user's own category ids or mask values.
    ids: list[int] = []
    ignore_index: int | None = None
    # The figure that picked the best model, if not the task's usual one.
    metric: str | None = None
    # How much of each class the training images hold. Only where the run balances them.
    class_counts: list[int] = []
    # Labels that no training image had. Their rows only say "never", so a later run fits them afresh.
    unseen_classes: list[str] = []
    # The most objects to find in an image. Without it, 100 in each image or tile.
    max_objects: int | None = None
    # How the training data was read. Other data for this model is read the same way.
    read_options: ReadOptions = ReadOptions()
    # Whatever else the task must know to rebuild or run its model. Only the task reads it.
    details: dict[str, Any] = {}

    @property
    def decoding(self) -> Decoding:
        """How image files become this model's pixels."""
        return self.read_options.decoding or Decoding()

    @property
    def learned_classes(self) -> list[str]:
        return [name for name in self.classes if name not in self.unseen_classes]

    @property
    def model_name(self) -> str:
        parts = [self.architecture, *["MVN"] * bool(self.mvn), *["BiNorm"] * self.binorm, self.head]
        return " + ".join(filter(None, parts))


class _WithCard(BaseModel):
    card: Card


def parse_card(document: Any, path: Path) -> Card:
    return parse_document(_WithCard, document, path).card

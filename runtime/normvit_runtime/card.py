"""The card: everything but the weights that is needed to rebuild a trained model and preprocess its input."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from normvit_runtime.images.pixels import Decoding
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.read_options import ReadOptions
from normvit_runtime.version import parse_document


class Holdout(BaseModel):
    """Which images were held out for validation, so that `evaluate` can find them again."""

    fraction: float
    seed: int
    # A hash of the names of all the images that they were held out of.
    fingerprint: str
    # A bit for each of those images, set if it was held out: compressed with zlib, in base64.
    mask: str = ""
    # A hash of the held-out images' bytes, for a model that is used without its run's manifest.
    content: str = ""
    # Formats 1 and 2 stored no mask, so it is computed again by their rule.
    rule: Literal["v1", "v2"] | None = None


class Card(BaseModel):
    """A trained model's task, architecture, classes and preprocessing."""

    task: str
    # A name that timm has registered. Never one on a hub, so that opening a model reads nothing but its own files.
    architecture: str = Field(pattern=r"^[^:/]+$")
    arguments: dict[str, Any] = {}
    classes: list[str]
    preprocessing: Preprocessing
    holdout: Holdout | None = None
    # Sentences on images that were both learned and scored, where the run could not avoid it.
    leaks: list[str] = []
    # The norm layers that were replaced by MVN: each one's layout and number of channels, by its name.
    mvn: dict[str, tuple[Literal["channels last", "channels first"], int]] = {}
    binorm: bool = False
    # The head on the timm model's feature maps, such as retinanet. None if the timm model is used whole.
    head: str | None = None
    head_width: int = 256
    anchor_size: int = 32
    # Whether a light head also finds masks.
    has_masks: bool = False
    # Whether a detector decodes a large JPEG at a reduced size, unless it cuts it into tiles.
    reduces_jpegs: bool = False
    # The user's own category ids or mask values.
    ids: list[int] = []
    ignore_index: int | None = None
    # The metric that picked the best model, if not the task's usual one.
    metric: str | None = None
    # Each class's number of training examples. Stored only if the run balances its classes.
    class_counts: list[int] = []
    # Labels that no training image had. The model never predicts them, so a later run fits them anew.
    unseen_classes: list[str] = []
    # The most objects to find in an image. Without it, 100 in each image or tile.
    max_objects: int | None = None
    # The IoU above which NMS drops the weaker of two boxes, if not the head's own.
    nms_iou: float | None = None
    # How the training data was read. Other data for this model is read the same way.
    read_options: ReadOptions = ReadOptions()
    # Values that only one task uses, such as tuned thresholds.
    details: dict[str, Any] = {}

    @property
    def decoding(self) -> Decoding:
        """How image files become this model's pixels."""
        return self.read_options.decoding or Decoding()

    @property
    def learned_classes(self) -> list[str]:
        """The classes that had training examples."""
        return [name for name in self.classes if name not in self.unseen_classes]

    @property
    def model_name(self) -> str:
        """The architecture with its modifications and head, for messages."""
        parts = [self.architecture, *["MVN"] * bool(self.mvn), *["BiNorm"] * self.binorm, self.head]
        return " + ".join(filter(None, parts))


class _WithCard(BaseModel):
    card: Card


def parse_card(document: Any, path: Path) -> Card:
    """Parse a model's task, classes and preprocessing from JSON of any format version. `path` is for errors."""
    return parse_document(_WithCard, document, path).card

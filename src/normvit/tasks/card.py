"""All that is needed, beside its weights, to rebuild a trained model and feed it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from normvit.data.batches.transforms import Preprocessing
from normvit.recipes.settings import Head


class Holdout(BaseModel):
    """How the validation images were set aside, so that `evaluate` can find them again."""

    fraction: float
    seed: int
    fingerprint: str


class Card(BaseModel):
    task: Literal["classification", "detection", "segmentation"]
    architecture: str
    arguments: dict[str, Any] = {}
    classes: list[str] = Field(min_length=1)
    preprocessing: Preprocessing
    holdout: Holdout | None = None
    # A retrofit: each replaced norm's layout and channels, so that loading never depends on surveying it again.
    mvn: dict[str, tuple[Literal["channels last", "channels first"], int]] = {}
    binorm: bool = False
    # For detection and segmentation. `ids` are the user's own category ids or mask values.
    head: Head | None = None
    head_width: int = 256
    anchor_size: int = 32
    ids: list[int] = []
    ignore_index: int | None = None

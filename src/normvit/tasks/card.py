"""All that is needed, beside its weights, to rebuild a trained model and feed it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from normvit.data.transforms import Preprocessing


class Holdout(BaseModel):
    """How the validation images were set aside, so that `evaluate` can find them again."""

    fraction: float
    seed: int
    fingerprint: str


class Card(BaseModel):
    task: Literal["classification"]
    architecture: str
    arguments: dict[str, Any] = {}
    classes: list[str] = Field(min_length=1)
    preprocessing: Preprocessing
    holdout: Holdout | None = None

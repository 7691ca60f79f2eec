"""What the engine asks of a task."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor, nn

from normvit.data.loader import Augmentation
from normvit.recipes.settings import Settings
from normvit.tasks.card import Card


class Objective(nn.Module):
    """A model in training. Called on a collated batch, it returns the loss."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def advance(self, progress: float) -> None:
        """Hear, before each step, what share of the training is done."""

    def weights(self) -> dict[str, Tensor]:
        """The state of the model that the task's card describes."""
        return self.model.state_dict()

    def no_weight_decay(self) -> set[str]:
        return {f"model.{name}" for name in getattr(self.model, "no_weight_decay", set)()}


class Task(Protocol):
    card: Card
    # The key of `summarize` by which the best model is chosen.
    metric: str
    # The short side from which a reduced decode changes no prediction by much, or None to read images whole.
    enough: int | None
    # How many images to predict at once unless told otherwise.
    inference_batch: int

    def __init__(self, card: Card) -> None: ...

    def build_model(self, pretrained: bool = False, drop_path: float = 0.0) -> nn.Module: ...

    def augmentation(self, settings: Settings) -> Augmentation: ...

    def objective(self, model: nn.Module) -> Objective: ...

    def prepare(self, image: Image.Image) -> Any:
        """One image as `predict` takes it."""

    def predict(self, model: nn.Module, inputs: Sequence[Any], device: torch.device) -> list[Any]: ...

    def describe(self, prediction: Any) -> dict[str, Any]:
        """A prediction in the user's terms."""

    def judge(self, prediction: Any, target: Any) -> Any:
        """What `summarize` needs to know of one image."""

    def summarize(self, judgements: Sequence[Any]) -> dict[str, Any]: ...

"""What the engine asks of a task."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor, nn

from normvit.adapt.convformer import set_remainder, without_remainder
from normvit.data.batches.loader import Augmentation
from normvit.recipes.settings import Settings
from normvit.tasks import bodies
from normvit.tasks.card import Card

# The share of a run by which a warm start's remainder is gone.
_FADE_ENDS = 0.5


class Objective(nn.Module):
    """A model in training. Called on a collated batch, it returns the loss."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def advance(self, progress: float) -> None:
        """Hear, before each step, what share of the training is done."""
        set_remainder(self.model, max(0.0, 1 - progress / _FADE_ENDS))

    def weights(self) -> dict[str, Tensor]:
        """The state of the model that the task's card describes."""
        return without_remainder(self.model.state_dict())

    def no_weight_decay(self) -> set[str]:
        prefix, body = bodies.find(self.model)
        return {f"model.{prefix}{name}" for name in getattr(body, "no_weight_decay", set)()}

    def compile_model(self) -> None:
        """Dense heads loop over images and objects, so there only the backbone is compiled."""
        prefix, _ = bodies.find(self.model)
        (self.model.get_submodule(prefix.removesuffix(".body.")) if prefix else self).compile()


class Task(Protocol):
    card: Card
    # The key of `summarize` by which the best model is chosen.
    metric: str
    # The short side from which a reduced decode changes no prediction by much, or None to read images whole.
    enough: int | None
    # How many images to predict at once unless told otherwise.
    inference_batch: int
    # Prefixes of the weights outside the body whose rows stand for classes.
    class_layers: tuple[str, ...]

    def __init__(self, card: Card) -> None: ...

    def assemble(self, body: nn.Module) -> nn.Module:
        """The whole model around a timm model."""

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

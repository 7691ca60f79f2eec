"""The interface of a start: a source of a run's starting weights."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.weights import bodies
from normvit_runtime.card import Card

# Takes a count, and yields that many batches of preprocessed training images, the same on every rank.
SampleBatches = Callable[[int], Iterator[Tensor]]
SAMPLE_BATCH = 16


class Start:
    """A source of starting weights. This base class gives random ones, and a subclass overrides what differs."""

    # Whether the starting model's batch statistics must be measured on the run's images.
    needs_calibration = False
    # A tip to print on small data sets, about a start that would probably score higher.
    advice: str | None = None

    def __init__(self, settings: Settings, earlier: SavedModel | None = None) -> None:
        """`earlier` is the trained model that --init names. A resumed run does not need it."""
        self.settings, self.earlier = settings, earlier

    @classmethod
    def name(cls) -> str:
        """Return the name of this source of starting weights, such as "hub": the name of its Python module."""
        return cls.__module__.rpartition(".")[2]

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        """Return whether a new run with these settings takes its starting weights from this source."""
        return True

    @classmethod
    def defaults(cls, settings: Settings) -> dict[str, Any]:
        """Return default settings that override the task's. `settings` holds the task's and the user's."""
        return {}

    @property
    def description(self) -> str:
        """The words that follow the model's name when `train` announces it."""
        place = self.settings.init or self.settings.weights
        return f"from {place}" if place else "pretrained" if self.settings.pretrained else "from scratch"

    def trained_classes(self, card: Card) -> list[str]:
        """Return the classes that the starting classifier has already learned, which must not be fitted again."""
        earlier = self.earlier.card if self.earlier else None
        known = set(earlier.learned_classes if earlier and not earlier.head else [])
        return [name for name in card.classes if name in known]

    def trained_head(self) -> SavedModel | None:
        """Return the earlier model whose head weights the task may load, if there is one."""
        return self.earlier

    def model_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments that the model needs to take these weights."""
        return {}

    def initial_body(self, card: Card) -> nn.Module:
        """Build the timm model with its starting weights. Any retrofit is applied afterwards."""
        return bodies.timm_model(card, self.settings.drop_path)

    def fitted_weights(
        self, body: nn.Module, card: Card, sample: SampleBatches, device: torch.device
    ) -> dict[str, Tensor]:
        """Return any starting weights for the timm model that are slow to compute. One rank computes them for all."""
        return {}

    def resumed_body(self, card: Card) -> nn.Module:
        """Build the timm model for a checkpoint to load into, without downloads or the starting files."""
        return bodies.retrofitted(bodies.timm_model(card, self.settings.drop_path), card)

    def freeze(self, body: Any) -> None:
        """Freeze the layers whose starting weights must stay fixed, such as a converted ViT's MLPs. Default: none."""

    def before_step(self, model: nn.Module, progress: float) -> None:
        """Adjust the model before a step. `progress` is the share of the training that is done."""

    def saved_weights(self, model: nn.Module) -> dict[str, Tensor]:
        """Return the model's state dict, without anything that only training needs."""
        return model.state_dict()

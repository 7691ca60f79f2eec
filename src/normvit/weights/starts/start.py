"""What training asks of a start."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.weights import bodies
from normvit_runtime.card import Card

# Gives this many batches of the run's training images, preprocessed. The same on every rank.
SampleBatches = Callable[[int], Iterator[Tensor]]
SAMPLE_BATCH = 16


class Start:
    """As it stands, random weights. A start overrides what it does differently."""

    # Whether the first body has batch statistics that must be measured on the run's images.
    needs_calibration = False
    # Another start that would probably score higher on a small data set, and what it costs.
    advice: str | None = None

    def __init__(self, settings: Settings, earlier: SavedModel | None = None) -> None:
        """`earlier` is the trained model that --init names. A run that has a checkpoint does without it."""
        self.settings, self.earlier = settings, earlier

    @classmethod
    def name(cls) -> str:
        """As a run's config records it."""
        return cls.__module__.rpartition(".")[2]

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return True

    @classmethod
    def defaults(cls, settings: Settings) -> dict[str, Any]:
        """Settings that this start wants, over the task's and under the user's. `settings` has both of those."""
        return {}

    @property
    def description(self) -> str:
        return "from scratch"

    def trained_classes(self, card: Card) -> list[str]:
        """Those of the card's classes whose rows come trained, so that no fitted head may replace them."""
        earlier = self.earlier.card if self.earlier else None
        known = set(earlier.learned_classes if earlier and not earlier.head else [])
        return [name for name in card.classes if name in known]

    def trained_head(self) -> SavedModel | None:
        """A model whose layers outside its body the task may take."""
        return self.earlier

    def model_arguments(self) -> dict[str, Any]:
        """What the model must be built with to take these weights."""
        return {}

    def first_body(self, card: Card, sample: SampleBatches) -> nn.Module:
        """The timm model with its first weights. Retrofits that it lacks are made afterwards."""
        return bodies.timm_model(card, self.settings.drop_path)

    def fitted_weights(
        self, body: nn.Module, card: Card, sample: SampleBatches, device: torch.device
    ) -> dict[str, Tensor]:
        """Those of the first body's weights that take long to make. One rank makes them for all."""
        return {}

    def resumed_body(self, card: Card) -> nn.Module:
        """One that a checkpoint fits. It needs neither the network nor the files that the run started from."""
        return bodies.retrofitted(bodies.timm_model(card, self.settings.drop_path), card)

    def before_step(self, model: nn.Module, progress: float) -> None:
        """`progress` is the share of the training that is done."""

    def saved_weights(self, model: nn.Module) -> dict[str, Tensor]:
        """The state of the model that the card describes, without anything that only training needs."""
        return model.state_dict()

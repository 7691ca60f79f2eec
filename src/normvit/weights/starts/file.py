"""Starts from a local file of weights."""

import functools
from pathlib import Path
from typing import Any

from torch import nn

from normvit.recipes.settings import Settings
from normvit.runs.saved_model import SavedModel
from normvit.weights import bodies
from normvit.weights.files import WeightsFile, read_weights
from normvit.weights.loading import load_body
from normvit.weights.starts.start import Start
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError


class FromFile(Start):
    """Starting weights from the file that --weights names."""

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.weights is not None

    @functools.cached_property
    def trained(self) -> WeightsFile:
        return read_weights(str(self.settings.weights))

    def trained_classes(self, card: Card) -> list[str]:
        known = set(self.trained.classes) - set(self.trained.card.unseen_classes if self.trained.card else [])
        return [name for name in card.classes if name in known]

    def trained_head(self) -> SavedModel | None:
        weights, _, card = self.trained
        return SavedModel(card, weights, Path(str(self.settings.weights))) if card else None

    def model_arguments(self) -> dict[str, Any]:
        """Return the arguments that the weights were trained with, if they are a run's of the same architecture."""
        card = self.trained.card
        if card is None or card.architecture.partition(".")[0] != self.settings.model.partition(".")[0]:
            return {}
        return {name: value for name, value in card.arguments.items() if name != "img_size"}

    def initial_body(self, card: Card) -> nn.Module:
        body, source, earlier = super().initial_body(card), str(self.settings.weights), self.trained.card
        if earlier is not None:
            if (earlier.mvn and not card.mvn) or (earlier.binorm and not card.binorm):
                raise NormvitError(
                    f"{source} is a {earlier.model_name}, and this model is a {card.model_name}. Give it to --init "
                    "instead, which keeps its retrofit."
                )
            body = bodies.retrofitted(body, earlier)
        elif card.mvn and any(f"{name}.alpha_bn" in self.trained.weights for name in card.mvn):
            body = bodies.retrofitted(body, card)
        load_body(body, self.trained, card, source)
        return body

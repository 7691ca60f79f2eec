"""Starts from a local file of weights."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from normvit.adapt import convformer
from normvit.console import say
from normvit.errors import NoPretrainedWeights, NormvitError
from normvit.models import timm_models
from normvit.recipes.settings import Settings
from normvit.runs.card import Card
from normvit.runs.folder import RunFolder
from normvit.weights import bodies
from normvit.weights.files import load_body, read_weights
from normvit.weights.starts.start import SampleBatches, Start


class FromFile(Start):
    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.weights is not None

    @property
    def description(self) -> str:
        return f"from {self.settings.weights}"

    def first_body(self, card: Card, sample: SampleBatches) -> nn.Module:
        body, source = super().first_body(card, sample), str(self.settings.weights)
        load_body(body, read_weights(source), [], card, source)
        return body

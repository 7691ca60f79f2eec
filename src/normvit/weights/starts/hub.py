"""Starts from the weights that timm publishes for a model."""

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


class FromHub(Start):
    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.pretrained

    @property
    def description(self) -> str:
        return "pretrained"

    def first_body(self, card: Card, sample: SampleBatches) -> nn.Module:
        return bodies.timm_model(card, self.settings.drop_path, pretrained=True)

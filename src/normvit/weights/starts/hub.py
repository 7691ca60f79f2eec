"""Starts from the weights that timm publishes for a model."""

from torch import nn

from normvit.recipes.settings import Settings
from normvit.runs.card import Card
from normvit.weights import bodies
from normvit.weights.starts.start import SampleBatches, Start


class FromHub(Start):
    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.pretrained

    @property
    def description(self) -> str:
        return "pretrained"

    def first_body(self, card: Card, sample: SampleBatches) -> nn.Module:
        return bodies.timm_model(card, self.settings.drop_path, self.settings.model)

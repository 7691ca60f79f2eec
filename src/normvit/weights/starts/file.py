"""Starts from a local file of weights."""

from torch import nn

from normvit.recipes.settings import Settings
from normvit.runs.card import Card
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

"""Starts from an earlier run, of any task."""

from torch import nn

from normvit.recipes.settings import Settings
from normvit.runs.card import Card
from normvit.weights import bodies
from normvit.weights.files import load_body
from normvit.weights.starts.start import SampleBatches, Start


class FromRun(Start):
    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.init is not None

    @property
    def description(self) -> str:
        return f"from {self.settings.init}"

    def first_body(self, card: Card, sample: SampleBatches) -> nn.Module:
        earlier = self.earlier
        assert earlier is not None
        body = bodies.retrofitted(super().first_body(card, sample), earlier.card)
        classes = [] if earlier.card.head else earlier.card.classes
        load_body(body, bodies.split_weights(earlier.weights)[0], classes, card, str(earlier.source))
        return body

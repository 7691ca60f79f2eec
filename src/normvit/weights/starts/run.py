"""Starts from an earlier run, of any task."""

from torch import nn

from normvit.recipes.settings import Settings
from normvit.weights import bodies
from normvit.weights.files import of_saved_model
from normvit.weights.loading import load_body
from normvit.weights.starts.start import Start
from normvit_runtime.card import Card


class FromRun(Start):
    """Starting weights from the earlier run that --init names."""

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.init is not None

    def initial_body(self, card: Card) -> nn.Module:
        earlier = self.earlier
        assert earlier is not None
        body = bodies.retrofitted(super().initial_body(card), earlier.card)
        load_body(body, of_saved_model(earlier), card, str(earlier.source), may_grow=True)
        return body

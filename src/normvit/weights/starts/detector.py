"""Starts from the detector that ships in the package."""

import functools

from torch import nn

from normvit.models import bundled
from normvit.recipes.settings import Settings
from normvit.runs import saved_model
from normvit.runs.saved_model import SavedModel
from normvit.weights.files import of_saved_model
from normvit.weights.loading import load_body
from normvit.weights.starts.bundle import FromBundle
from normvit_runtime.card import Card


class FromBundledDetector(FromBundle):
    """Starting weights for a light head and its backbone. A tag in the model's name asks for that backbone alone."""

    advice = None

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        has_its_layers = (settings.model, settings.head) == (bundled.DETECTOR_BACKBONE, "light")
        return has_its_layers and super().is_asked_for(settings)

    @property
    def description(self) -> str:
        return f"from the bundled detector ({bundled.DETECTOR.name})"

    @functools.cached_property
    def detector(self) -> SavedModel:
        return saved_model.load(bundled.DETECTOR)

    def trained_head(self) -> SavedModel:
        return self.detector

    def initial_body(self, card: Card) -> nn.Module:
        body = super().initial_body(card)
        load_body(body, of_saved_model(self.detector), card, bundled.DETECTOR.name)
        return body

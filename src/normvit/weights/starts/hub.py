"""Starts from the weights that timm publishes for a model."""

from torch import nn

from normvit.models import timm_models
from normvit.recipes.settings import Settings
from normvit.weights import bodies
from normvit.weights.files import WeightsFile
from normvit.weights.loading import class_rows
from normvit.weights.starts.start import Start
from normvit_runtime.card import Card


class FromHub(Start):
    """Starting weights that timm loads, for --pretrained or a model name that picks its weights."""

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.pretrained

    def initial_body(self, card: Card) -> nn.Module:
        body = bodies.timm_model(card, self.settings.drop_path, self.settings.model)
        if self.trained_classes(card):
            # timm keeps a classifier by its size, whatever its rows stand for.
            weights = timm_models.create(self.settings.model, pretrained=True).state_dict()
            body.load_state_dict(class_rows(body, WeightsFile(weights, self._classes()), card), strict=False)
        return body

    def trained_classes(self, card: Card) -> list[str]:
        known = set(self._classes())
        return [name for name in card.classes if name in known and not card.head]

    def _classes(self) -> list[str]:
        names = timm_models.default_cfg(self.settings.model).label_names
        return list(names) if isinstance(names, list | tuple) else []

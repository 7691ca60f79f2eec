"""Starts an MVFormer from a ConvFormer. The parts of its 7x7 filters that MVTM lacks fade out in training."""

import functools
from typing import Any

from torch import Tensor, nn

from normvit.adapt import convformer
from normvit.errors import NoPretrainedWeights
from normvit.models import hub, timm_models
from normvit.recipes.settings import Settings
from normvit.weights import bodies
from normvit.weights.files import WeightsFile, read_weights
from normvit.weights.loading import class_rows, other_model_remedy
from normvit.weights.starts.file import FromFile
from normvit_runtime.card import Card
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError

# The share of a run after which those parts have faded to zero.
_FADE_ENDS = 0.5


class FromConvFormer(FromFile):
    """Starting weights for an MVFormer, converted from a ConvFormer's in timm or in --weights."""

    needs_calibration = True

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        if not settings.loads_weights or timm_models.family(settings.model) != "mvformer":
            return False
        # A model that is named by its place on a hub has weights of its own.
        return not (_has_own_filters(settings.weights) if settings.weights else hub.names_a_location(settings.model))

    @functools.cached_property
    def trained(self) -> WeightsFile:
        if self.settings.weights:
            return read_weights(self.settings.weights)
        if self.settings.model not in convformer.CONVFORMERS:
            raise NoPretrainedWeights(
                f"No pretrained weights exist for {self.settings.model}, and timm has no ConvFormer of its size. Use "
                f"{' or '.join(convformer.CONVFORMERS)}, give a ConvFormer of this size with --weights FILE, or learn "
                "from a pretrained model with --teacher resnet50."
            )
        return WeightsFile(
            timm_models.create(convformer.CONVFORMERS[self.settings.model], pretrained=True).state_dict(), []
        )

    def model_arguments(self) -> dict[str, Any]:
        stem = self._body_weights().get("stem.conv.weight") if self.settings.weights else None
        small_stem = {"stem_stride": 2} if stem is not None and stem.shape[-1] == 3 else {}
        return small_stem | {"norm_eps": convformer.NORM_EPS}

    def initial_body(self, card: Card) -> nn.Module:
        body: Any = bodies.timm_model(card, self.settings.drop_path)
        dropped = "head.fc." if card.head else "head.fc.fc2."
        weights = {name: value for name, value in self._body_weights().items() if not name.startswith(dropped)}
        source = self.settings.weights or convformer.CONVFORMERS[self.settings.model]
        say(f"start    from the ConvFormer {source}; the filter weights that MVTM lacks fade out by mid-run")
        try:
            convformer.warm_start(body, weights | class_rows(body, self.trained, card))
        except NormvitError as error:
            if remedy := other_model_remedy(self.trained, card):
                raise NormvitError(f"The weights in {source} do not fit {card.architecture}. {remedy}") from error
            raise
        return body

    def _body_weights(self) -> dict[str, Tensor]:
        return bodies.split_weights(self.trained.weights)[0]

    def resumed_body(self, card: Card) -> nn.Module:
        body: Any = super().resumed_body(card)
        convformer.add_remainders(body)
        return body

    def before_step(self, model: nn.Module, progress: float) -> None:
        convformer.set_remainder(model, max(0.0, 1 - progress / _FADE_ENDS))

    def saved_weights(self, model: nn.Module) -> dict[str, Tensor]:
        return convformer.without_remainder(model.state_dict())


def _has_own_filters(path: str) -> bool:
    """Return whether a file holds an MVFormer's weights. One with only 7x7 filters is a renamed ConvFormer."""
    try:
        weights = read_weights(path).weights
    except NormvitError:  # `trained` reports the error when it reads the file.
        return False
    return any(
        ".filters." in name and value.dim() == 4 and value.shape[2:] != (7, 7) for name, value in weights.items()
    )

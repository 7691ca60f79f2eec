"""Starts an MVFormer from a ConvFormer, and fades out what its filters have beyond MVTM's."""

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
from normvit.weights.files import read_weights
from normvit.weights.starts.start import SampleBatches, Start

# The share of a run by which the remainder is gone.
_FADE_ENDS = 0.5


class FromConvFormer(Start):
    needs_calibration = True

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.loads_weights and timm_models.family(settings.model) == "mvformer"

    @property
    def description(self) -> str:
        return f"from {self.settings.weights}" if self.settings.weights else "pretrained"

    def model_arguments(self) -> dict[str, Any]:
        stem = read_weights(self.settings.weights).get("stem.conv.weight") if self.settings.weights else None
        small_stem = {"stem_stride": 2} if stem is not None and stem.shape[-1] == 3 else {}
        return small_stem | {"norm_eps": convformer.NORM_EPS}

    def first_body(self, card: Card, sample: SampleBatches) -> nn.Module:
        body: Any = super().first_body(card, sample)
        convformer.warm_start(body, _convformer_weights(self.settings, card))
        return body

    def resumed_body(self, card: Card) -> nn.Module:
        body: Any = super().resumed_body(card)
        convformer.add_remainders(body)
        return body

    def before_step(self, model: nn.Module, progress: float) -> None:
        convformer.set_remainder(model, max(0.0, 1 - progress / _FADE_ENDS))

    def saved_weights(self, model: nn.Module) -> dict[str, Tensor]:
        return convformer.without_remainder(model.state_dict())


def _convformer_weights(settings: Settings, card: Card) -> dict[str, Tensor]:
    source = settings.weights or convformer.CONVFORMERS.get(settings.model)
    if source is None:
        raise NoPretrainedWeights(
            f"No pretrained weights exist for {settings.model}, and timm has no ConvFormer of its size. Use "
            f"{' or '.join(convformer.CONVFORMERS)}, give a ConvFormer of this size with --weights FILE, or learn from "
            "a pretrained model with --teacher resnet50."
        )
    say(f"start    from the ConvFormer {source}; what its filters have beyond MVTM's fades out by half-time")
    weights = read_weights(source) if settings.weights else timm_models.create(source, True, 0.0).state_dict()
    # Its classifier's rows are kept only where they are known to stand for these very classes.
    run = Path(source).expanduser()
    is_run = bool(settings.weights) and ((run / "best").is_dir() or (run / "config.json").is_file())
    if is_run and not card.head and _classes_of(run) == card.classes:
        return weights
    dropped = ("head.fc.",) if card.head else ("head.fc.fc2.",)
    return {key: value for key, value in weights.items() if not key.startswith(dropped)}


def _classes_of(run: Path) -> list[str]:
    try:
        return RunFolder(run).open_model().card.classes
    except NormvitError:
        return []

"""Starts from the weights that ship in the package."""

from typing import Any

import safetensors
import timm
import torch
from torch import nn

from normvit.models import bundled, timm_models
from normvit.recipes.settings import Settings
from normvit.weights import bodies
from normvit.weights.starts.start import SampleBatches, Start
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError


class FromBundle(Start):
    advice = (
        "--model facebook/dinov2-small would probably score higher. It is an 88 MB download, 15 times as large, "
        "and about 30 times as slow to run"
    )

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.pretrained and settings.weights is None and bundled.has_weights(settings.model)

    @property
    def description(self) -> str:
        return f"from the bundled weights ({_cfg(self.settings.model).tag})"

    def first_body(self, card: Card, sample: SampleBatches) -> nn.Module:
        if not fits(self.settings.model, self.settings.model_args):
            raise NormvitError(
                f"The bundled weights do not fit {card.architecture} with these --model-args. Leave them out, or "
                "train from scratch with --no-pretrained."
            )
        return bodies.timm_model(card, self.settings.drop_path, self.settings.model)


def fits(name: str, arguments: dict[str, Any]) -> bool:
    """Whether a model that is built with `arguments` has the bundled weights' layers. Its head may differ."""
    with torch.device("meta"):
        own = timm_models.create(name, False, 0.0, **arguments).state_dict()
    with safetensors.safe_open(_cfg(name).file, "pt") as file:
        saved = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118 - it is no dict
    return _of_the_body({key: list(x.shape) for key, x in own.items()}) == _of_the_body(saved)


def _cfg(name: str) -> Any:
    return timm.get_pretrained_cfg(name)


def _of_the_body(shapes: dict[str, list[int]]) -> dict[str, list[int]]:
    # Positions are resampled to any size.
    return {name: shape for name, shape in shapes.items() if not name.startswith(("head.", "stem.pos_embed"))}

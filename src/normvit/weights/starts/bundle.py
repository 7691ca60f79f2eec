"""Starts from the weights that ship in the package."""

from typing import Any

import safetensors
import timm
import torch
from torch import nn

from normvit.models import bundled, timm_models
from normvit.recipes.settings import Settings
from normvit.weights import bodies
from normvit.weights.starts.start import Start
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError


class FromBundle(Start):
    """Starting weights that ship in the package, for a pretrained nano model. They need no download."""

    advice: str | None = (
        "--model facebook/dinov2-small would probably score higher. It is an 88 MB download, 15 times as large, "
        "and over 10 times as slow to run"
    )

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return settings.pretrained and settings.weights is None and bundled.has_weights(settings.model)

    @property
    def description(self) -> str:
        return f"from the bundled weights ({_cfg(self.settings.model).tag})"

    def initial_body(self, card: Card) -> nn.Module:
        if not fits(self.settings.model, self.settings.model_args):
            raise NormvitError(
                f"The bundled weights do not fit {card.architecture} with these --model-args. Leave them out, or "
                "train from scratch with --no-pretrained."
            )
        return bodies.timm_model(card, self.settings.drop_path, self.settings.model)


def fits(name: str, arguments: dict[str, Any]) -> bool:
    """Return whether the bundled weights fit a model built with `arguments`, apart from its classifier."""
    with torch.device("meta"):
        own = timm_models.create(name, **arguments).state_dict()
    with safetensors.safe_open(_cfg(name).file, "pt") as file:
        saved = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118 - it is no dict
    return _backbone_shapes({key: list(x.shape) for key, x in own.items()}) == _backbone_shapes(saved)


def _cfg(name: str) -> Any:
    """Return timm's config of the bundled weights, which holds their tag and their file."""
    return timm.get_pretrained_cfg(name)


def _backbone_shapes(shapes: dict[str, list[int]]) -> dict[str, list[int]]:
    # Positions are resampled to any size.
    return {name: shape for name, shape in shapes.items() if not name.startswith(("head.", "stem.pos_embed"))}

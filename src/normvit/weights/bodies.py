"""Builds and finds a model's body: the timm model that is a whole classifier, or another task's backbone."""

from typing import Any

from torch import Tensor, nn

from normvit.adapt.surgery import swap_attention, swap_norms
from normvit.models import timm_models
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError

# A model with a head of ours holds its body under this name.
_INSIDE = "levels.body."


def timm_model(card: Card, drop_path: float = 0.0, weights_of: str | None = None) -> nn.Module:
    """Build the timm model that a card names, with no MVN or BiNorm put in. `weights_of` names weights to load."""
    arguments = card.arguments | {"num_classes": 0 if card.head else len(card.classes)}
    return timm_models.create(weights_of or card.architecture, weights_of is not None, drop_path, **arguments)


def retrofitted(body: nn.Module, card: Card) -> nn.Module:
    """Put MVN and BiNorm into a timm model where its card lists them, unless that is done already."""
    try:
        swap_norms(body, dict(card.mvn))
    except AttributeError as error:
        raise NormvitError(
            f"This timm builds {card.architecture} without a norm that the run replaced: {error}."
        ) from None
    if card.binorm:
        swap_attention(body)
    return body


def find(model: nn.Module) -> tuple[str, Any]:
    """Return the prefix of the timm backbone's parameter names, and the backbone. A classifier is its own."""
    bodies = ((f"{name}.", part) for name, part in model.named_modules() if f"{name}.".endswith(_INSIDE))
    return next(bodies, ("", model))


def split_weights(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Split a state dict into the timm backbone's weights, with their prefix removed, and the task head's."""
    body = {name.partition(_INSIDE)[2]: value for name, value in weights.items() if _INSIDE in name}
    return (body, {name: value for name, value in weights.items() if _INSIDE not in name}) if body else (weights, {})

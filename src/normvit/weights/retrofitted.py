"""Opens a model that was retrofitted and then saved outside a run."""

import os
from typing import Any

import timm
from timm.models import load_state_dict_from_hf
from torch import Tensor, nn

from normvit.adapt import retrofit
from normvit.adapt.surgery import BINORM_SUFFIX
from normvit.models import hub
from normvit.weights.files import read_weights
from normvit_runtime.errors import NormvitError


def load_retrofitted(
    source: str | os.PathLike[str],
    model: nn.Module | None = None,
    *,
    attention: str | None = None,
    example: Tensor | None = None,
) -> nn.Module:
    """Rebuild a model that was saved after `retrofit`, load its weights, and return it in eval mode.

    Args:
        source: A folder that timm's `save_for_hf` wrote, its name as hf-hub:OWNER/NAME, or a file of a state dict.
        model: For a file, the original model, which is changed in place.
        attention: For a file, "binorm" if the attention was replaced, which the weights do not show.
        example: As for `retrofit`.
    """
    place = os.fspath(source).removeprefix("local-dir:")
    on_hub = hub.names_a_location(place)
    if model is None:
        if not (on_hub or os.path.isdir(os.path.expanduser(place))):
            raise NormvitError(f"{place} is not a folder that timm saved. With a file, give the original model too.")
        saved = hub.describe(place if on_hub else f"local-dir:{place}")
        name = saved.architecture.removesuffix(BINORM_SUFFIX)
        if not timm.is_model(name):
            raise NormvitError(f"timm cannot build {name}. If normvit trained it, open it with normvit.load.")
        attention = attention if name == saved.architecture else "binorm"
        arguments: dict[str, Any] = {"num_classes": saved.cfg.num_classes} | saved.arguments
        model = timm.create_model(name, pretrained_cfg=saved.cfg, **arguments)
    weights = (
        load_state_dict_from_hf(place.partition(":")[2], weights_only=True) if on_hub else read_weights(place).weights
    )
    has_mvn = any(name.endswith(".alpha_bn") for name in weights.keys() - model.state_dict().keys())
    if has_mvn or attention:
        retrofit(model, "mvn" if has_mvn else None, attention, example=example)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:200]
        raise NormvitError(
            f"The weights in {place} do not fit this model: {reason} Give the original model."
        ) from error
    return model.eval()

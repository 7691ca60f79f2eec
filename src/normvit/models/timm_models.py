"""Builds any timm model by name, with errors that a user can act on."""

import contextlib
from typing import Any

import timm
import torch
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from normvit.models import bundled, hub
from normvit_runtime.errors import NormvitError, suggestion


def family(name: str) -> str:
    """Return the first word of a model's architecture, such as mvformer."""
    return architecture_of(name).partition("_")[0]


def architecture_of(name: str) -> str:
    """Return the name under which timm builds a model, looking it up if the model is on a hub or on disk."""
    return hub.describe(name).architecture if hub.names_a_location(name) else name.removeprefix("timm/")


def own_arguments(name: str) -> dict[str, Any]:
    """Return the constructor arguments that a model on a hub or on disk was saved with."""
    return hub.describe(name).arguments if hub.names_a_location(name) else {}


def default_cfg(name: str) -> Any:
    """Return timm's `PretrainedCfg` of a model, or raise with a suggestion if the name is unknown."""
    if hub.names_a_location(name):
        described = hub.describe(name)
        if not timm.is_model(described.architecture):
            raise NormvitError(f"timm cannot build {name}. If normvit trained it, give its folder to --init.")
        return described.cfg
    name = name.removeprefix("timm/")
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        raise NormvitError(
            f"There is no model {name!r}.{suggestion(architecture, timm.list_models())} "
            "`normvit models` lists ours, and `normvit models PATTERN` searches timm's."
        )
    if not tag and bundled.has_weights(name):
        name += ".untrained"
    try:
        return get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(f"{architecture}.*")
        raise NormvitError(f"{architecture} has no weights tagged {tag!r}.{suggestion(name, tagged)}") from None


def names_weights(name: str) -> bool:
    """Return whether a name picks trained weights: by their place on a hub or on disk, or by a tag such as .a1_in1k."""
    return hub.names_a_location(name) or bool(split_model_name_tag(name)[1] and default_cfg(name).has_weights)


def patch_size(name: str) -> int:
    """Return the number of pixels that the sides of a model's input should be a multiple of."""
    return 14 if "patch14" in architecture_of(name) else 16


def size_arguments(name: str, size: int, keep_stem: bool) -> dict[str, Any]:
    """Return the constructor arguments for an image size. Unless `keep_stem`, small images get a finer stem."""
    arguments: dict[str, Any] = {}
    if family(name) == "vibid" or default_cfg(name).fixed_input_size:
        arguments["img_size"] = size
    if size <= 64 and not keep_stem:
        if family(name) == "mvformer":
            arguments["stem_stride"] = 2 if size > 16 else 1
        elif family(name) == "vibid":
            arguments["stem_stride"] = 8 if size > 40 else 4 if size > 16 else 2
    return arguments


def any_size_arguments(name: str) -> dict[str, Any]:
    """Return the constructor arguments that let a model take any image size, as boxes and masks need."""
    if not default_cfg(name).fixed_input_size:
        return {}
    ways: list[dict[str, Any]] = [{"dynamic_img_size": True}, {"strict_img_size": False}]
    example = torch.empty(2, 3, 6 * patch_size(name), 10 * patch_size(name), device="meta")
    for arguments in ways:
        with contextlib.suppress(TypeError, RuntimeError, AssertionError, ValueError), torch.device("meta"):
            timm.create_model(architecture_of(name), **own_arguments(name) | arguments)(example)
            return arguments
    raise NormvitError(f"{name} takes one image size only, so it cannot carry a dense head. Choose another --model.")


def create(name: str, pretrained: bool = False, drop_path: float = 0.0, **arguments: Any) -> nn.Module:
    """Build a timm model by any name that --model takes."""
    default_cfg(name)
    if drop_path:
        arguments["drop_path_rate"] = drop_path
    try:
        model = timm.create_model(architecture_of(name), **own_arguments(name) | arguments)
    except (TypeError, ValueError, AssertionError, KeyError, IndexError) as error:
        raise NormvitError(f"{name} cannot be built with {arguments}: {error}. Check --model-args.") from error
    if not pretrained:
        return model
    try:
        source, overlay = hub.timm_arguments(name)
        return timm.create_model(source, pretrained=True, **overlay | arguments)
    except NormvitError:
        raise
    except Exception as error:  # The hub's client raises many kinds.
        raise hub.unavailable(name, error) from error

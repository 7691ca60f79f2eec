"""Builds any timm model by name, with errors that a user can act on."""

import contextlib
from typing import Any

import timm
import torch
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from normvit.errors import NoPretrainedWeights, NormvitError, suggestion


def family(name: str) -> str:
    return name.partition("_")[0]


def default_cfg(name: str) -> Any:
    """timm's description of a model. Only registered names pass, so a name can never point at a hub or a file."""
    name = name.removeprefix("timm/")
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        raise NormvitError(
            f"There is no model {name!r}.{suggestion(architecture, timm.list_models())} "
            "`normvit models` lists ours, and `normvit models PATTERN` searches timm's."
        )
    try:
        return get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(f"{architecture}.*")
        raise NormvitError(f"{architecture} has no weights tagged {tag!r}.{suggestion(name, tagged)}") from None


def size_arguments(name: str, size: int, keep_stem: bool) -> dict[str, Any]:
    """The arguments that fit a model to an image size. Small images get a smaller stem stride."""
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
    """The arguments that free a model from its fixed input size, which boxes and masks need."""
    if not default_cfg(name).fixed_input_size:
        return {}
    ways: list[dict[str, Any]] = [{"dynamic_img_size": True}, {"strict_img_size": False}]
    for arguments in ways:
        with contextlib.suppress(TypeError, RuntimeError, AssertionError, ValueError), torch.device("meta"):
            timm.create_model(name, **arguments)(torch.empty(2, 3, 96, 160))
            return arguments
    raise NormvitError(f"{name} takes one image size only, so it cannot carry a dense head. Choose another --model.")


def create(name: str, pretrained: bool, drop_path: float, **arguments: Any) -> nn.Module:
    default_cfg(name)
    if drop_path:
        arguments["drop_path_rate"] = drop_path
    try:
        model = timm.create_model(name, **arguments)
    except (TypeError, ValueError, AssertionError, KeyError, IndexError) as error:
        raise NormvitError(f"{name} cannot be built with {arguments}: {error}. Check --model-args.") from error
    if not pretrained:
        return model
    try:
        return timm.create_model(name, pretrained=True, **arguments)
    except NormvitError:
        raise
    except Exception as error:  # The hub's client raises many kinds.
        reason = (str(error) or type(error).__name__).splitlines()[0]
        raise NoPretrainedWeights(
            f"Cannot load pretrained weights for {name}: {reason} Check the connection, give a local file with "
            "--weights FILE, start from an earlier run with --init RUN, or leave out --pretrained."
        ) from error

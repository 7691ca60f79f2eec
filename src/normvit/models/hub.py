"""Models that are named by where their weights are: on the Hugging Face hub, or in a folder as timm saves one."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timm.models import PretrainedCfg, get_pretrained_cfg, load_model_config_from_hf, parse_model_name
from timm.models._hub import load_model_config_from_path

from normvit.errors import NoPretrainedWeights
from normvit.models import dinov2
from normvit_runtime.files import checksum


@dataclass(frozen=True)
class HubModel:
    """The timm architecture, arguments and configuration behind a model's name on a hub or on disk."""

    # A saved model keeps these two, so that it opens without the hub.
    architecture: str
    arguments: dict[str, Any]
    cfg: PretrainedCfg


def names_a_location(name: str) -> bool:
    """Return whether a model's name says where its weights are, as hf-hub:ID and local-dir:FOLDER do."""
    return name in dinov2.ARCHITECTURES or name.startswith(("hf-hub:", "hf_hub:", "local-dir:"))


def describe(name: str) -> HubModel:
    """Read the architecture and configuration of a model on the Hugging Face hub or in a local folder."""
    if architecture := dinov2.architecture_of(name):
        cfg: Any = get_pretrained_cfg(architecture)
        return HubModel(architecture, {}, cfg)
    source, place = parse_model_name(name)
    read: Any = _from_hub if source == "hf-hub" else load_model_config_from_path
    try:
        fields, architecture, arguments = read(os.path.expanduser(place))
    except Exception as error:  # The hub's client raises many kinds.
        raise unavailable(name, error) from error
    known = PretrainedCfg.__dataclass_fields__
    return HubModel(architecture, arguments, PretrainedCfg(**{k: x for k, x in fields.items() if k in known}))


_from_hub = functools.cache(load_model_config_from_hf)


def timm_arguments(name: str) -> tuple[str, dict[str, Any]]:
    """Return the name and arguments with which `timm.create_model(pretrained=True)` loads a model's weights."""
    if architecture := dinov2.architecture_of(name):
        return architecture, {"pretrained_cfg_overlay": {"state_dict": dinov2.download(name)}}
    if not name.startswith("local-dir:"):
        return name, {}
    saved = Path(os.path.expanduser(name.partition(":")[2]), "model.safetensors")
    if saved.is_file() and not checksum.is_intact(saved.read_bytes()):
        raise NoPretrainedWeights(f"{saved} is damaged: its checksum does not match. Restore it.")
    return f"local-dir:{saved.parent}", {}


def unavailable(name: str, error: Exception) -> NoPretrainedWeights:
    """Return the error for weights that could not be downloaded or read."""
    reason = (str(error) or type(error).__name__).splitlines()[0]
    return NoPretrainedWeights(
        f"Cannot load pretrained weights for {name}: {reason} Check the name and the connection. Offline, give "
        "local-dir:FOLDER to --model or --teacher, give the model's file with --weights FILE, or add --no-pretrained."
    )

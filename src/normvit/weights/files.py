"""Reads a file of weights, with any class names and model config that are saved beside it."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from timm.models import load_state_dict
from torch import Tensor

from normvit.models import dinov2
from normvit.runs import saved_model
from normvit.runs.folder import RunFolder
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import checksum
from normvit_runtime.files.content import read_json


class WeightsFile(NamedTuple):
    """A state dict, and what is known of the model that it came from."""

    weights: dict[str, Tensor]
    # The class of each row of its classifier, if known.
    classes: list[str]
    # Its card, if normvit trained it.
    card: Card | None = None


def read_weights(name: str) -> WeightsFile:
    """Read weights from a safetensors or PyTorch file, a folder laid out as on the hub, or a run."""
    path, run = Path(name).expanduser(), RunFolder(name)
    if run.is_bundled_detector or run.manifest.exists() or run.best.is_dir():
        return of_saved_model(run.open_model())
    if path.is_dir():
        path /= "pytorch_model.bin" if (path / "pytorch_model.bin").exists() else saved_model.WEIGHTS
    if not os.path.isfile(path):
        raise NormvitError(f"{path} does not exist. Give --weights a .safetensors, .pth or .bin file.")
    config = _config_beside(path)
    if "normvit" in config and path.name == saved_model.WEIGHTS:
        return of_saved_model(saved_model.load(path.parent))
    try:
        intact = checksum.is_intact(path.read_bytes())
        weights = {key: value.detach() for key, value in load_state_dict(str(path), weights_only=True).items()}
    except Exception as error:  # The unpickler and safetensors raise many kinds.
        raise NormvitError(f"{path} is not a file of weights alone, or is damaged. Save a state dict.") from error
    if not intact:
        raise NormvitError(f"{path} is damaged: its checksum does not match. Restore it.")
    names = config.get("label_names")
    return WeightsFile(dinov2.in_timm_names(weights), names if isinstance(names, list) else [])


def card_in(name: str) -> Card | None:
    """Return the card of the weights that `read_weights` reads, or None if they have none or cannot be read."""
    try:
        return read_weights(name).card
    except NormvitError:  # A run resumes without them, and a new run reports this when it loads them.
        return None


def of_saved_model(saved: saved_model.SavedModel) -> WeightsFile:
    return WeightsFile(saved.weights, [] if saved.card.head else saved.card.classes, saved.card)


def _config_beside(path: Path) -> dict[str, Any]:
    """Return the config.json next to a file that has one of the hub's standard names, or else {}."""
    config = path.with_name("config.json")
    found = read_json(config) if path.name in (saved_model.WEIGHTS, "pytorch_model.bin") and config.is_file() else {}
    return found if isinstance(found, dict) else {}

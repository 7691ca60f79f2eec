"""Saves and loads a model folder, such as a run's `best/`, in the layout that timm's `local-dir:` opens."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor, nn

from normvit.models.timm_models import default_cfg
from normvit.runs.scores import BestScores
from normvit_runtime.card import Card, parse_card
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic, checksum
from normvit_runtime.files.content import read_json
from normvit_runtime.migration import FORMAT_VERSION
from normvit_runtime.version import with_checksum

WEIGHTS = "model.safetensors"


class SavedModel(NamedTuple):
    """A model's card and weights, and the folder that they were read from."""

    card: Card
    weights: dict[str, Tensor]
    source: Path

    def load_into(self, model: nn.Module) -> nn.Module:
        """Load the weights into `model`, and return it in eval mode."""
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            reason = str(error).splitlines()[-1].strip()[:200]
            raise NormvitError(f"The weights in {self.source} do not fit its config.json: {reason}") from error
        return model.eval()


def save(folder: Path, card: Card, weights: dict[str, Tensor], best: BestScores) -> None:
    """Write a model folder. The scores go inside the weights' file, so that one rename replaces both."""
    atomic.write_json(folder / "config.json", _config(card))
    dense = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    # One key only: safetensors writes several in no fixed order.
    metadata = {"scores": json.dumps({"checksum": checksum.BLANK} | best.as_dict())}
    atomic.write_bytes(folder / WEIGHTS, checksum.sealed(safetensors.torch.save(dense, metadata)))


def _config(card: Card) -> dict[str, Any]:
    """Return the contents of config.json: normvit's model card, and timm's config if timm can build the model."""
    timm_cfg, steps = default_cfg(card.architecture), card.preprocessing
    own = {"normvit": with_checksum({"format_version": FORMAT_VERSION, "card": card.model_dump(mode="json")})}
    if card.head or card.mvn or card.binorm:
        # timm would build the unmodified model, and for BiNorm would even load the weights without an error.
        return {"architecture": "open_with_normvit.load"} | own
    return own | {
        "architecture": card.architecture.partition(".")[0],
        "num_classes": len(card.classes),
        "label_names": card.classes,
        "model_args": card.arguments,
        "pretrained_cfg": {
            "num_classes": len(card.classes),
            "input_size": [3, steps.size, steps.size],
            "fixed_input_size": timm_cfg.fixed_input_size,
            "crop_pct": steps.crop_pct,
            "crop_mode": {"crop": "center", "squash": "squash", "pad": "border"}[steps.resize],
            "interpolation": steps.interpolation,
            "mean": steps.mean,
            "std": steps.std,
            "first_conv": timm_cfg.first_conv,
            "classifier": timm_cfg.classifier,
        },
    }


def load(folder: Path) -> SavedModel:
    return SavedModel(read_card(folder), safetensors.torch.load(_checked_bytes(folder)), folder)


def read_card(folder: Path) -> Card:
    config = read_json(folder / "config.json")
    return parse_card(config.get("normvit") if isinstance(config, dict) else None, folder / "config.json")


def read_scores(folder: Path) -> BestScores | None:
    """Return the validation scores that were saved with the weights, or None if there are none."""
    if not (folder / WEIGHTS).exists():
        return None
    _checked_bytes(folder)
    with safetensors.safe_open(folder / WEIGHTS, "pt") as file:
        text = (file.metadata() or {}).get("scores")
    return BestScores.from_dict(json.loads(text)) if text else None


def is_replaceable(folder: Path, card: Card) -> bool:
    """Return whether a model folder is unchanged since this run saved it, so that a better model may replace it."""
    saved, config = read_card(folder), read_json(folder / "config.json")
    is_unedited = config == json.loads(json.dumps(_config(saved))) | {"normvit": config["normvit"]}
    # The details are tuned for each epoch's weights.
    if not is_unedited or saved.model_copy(update={"details": card.details}) != card:
        return False
    try:
        return read_scores(folder) is not None
    except NormvitError:  # Nothing is lost with a damaged file.
        return True


def _checked_bytes(folder: Path) -> bytes:
    """Return the bytes of the weights' file, or raise if it is damaged."""
    try:
        with safetensors.safe_open(folder / WEIGHTS, "pt"):
            content = (folder / WEIGHTS).read_bytes()
        if checksum.is_intact(content):
            return content
        reason = "its checksum does not match"
    except (OSError, safetensors.SafetensorError) as error:
        reason = str(error)
    raise NormvitError(
        f"{folder / WEIGHTS} is damaged ({reason}). Restore it, or use the run's last checkpoint with --last."
    )

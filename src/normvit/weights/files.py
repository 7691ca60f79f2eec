"""Reads files of weights, and loads them into a model of another image size or other classes."""

import os
from pathlib import Path
from typing import Any

from timm.layers import resample_abs_pos_embed
from timm.models import load_state_dict
from torch import Tensor

from normvit.console import some_of, warn
from normvit.errors import NormvitError
from normvit.models import timm_models
from normvit.runs.card import Card
from normvit.runs.folder import RunFolder


def read_weights(name: str) -> dict[str, Tensor]:
    """From a safetensors or PyTorch file, a folder that holds one as the hub does, or a run."""
    path = Path(name).expanduser()
    if (path / "best").is_dir():
        return RunFolder(path).open_model().weights
    if path.is_dir():
        path /= "pytorch_model.bin" if (path / "pytorch_model.bin").exists() else "model.safetensors"
    if not os.path.isfile(path):
        raise NormvitError(f"{path} does not exist. Give --weights a .safetensors, .pth or .bin file.")
    try:
        return {key: value.detach() for key, value in load_state_dict(str(path), weights_only=True).items()}
    except Exception as error:  # The unpickler and safetensors raise many kinds.
        raise NormvitError(f"{path} is not a file of weights alone, or is damaged. Save a state dict.") from error


def load_body(body: Any, weights: dict[str, Tensor], classes: list[str], card: Card, source: str) -> None:
    """A classifier's row is kept where its class, among `classes`, has the same name."""
    own, classifier = body.state_dict(), timm_models.default_cfg(card.architecture).classifier or ()
    heads = tuple(f"{name}." for name in ([classifier] if isinstance(classifier, str) else classifier))
    taken = {}
    for name in own.keys() & weights.keys():
        value = weights[name]
        if name.startswith(heads):
            value = own[name].clone()
            for row, label in enumerate(card.classes):
                if label in classes:
                    value[row] = weights[name][classes.index(label)]
        elif name == "pos_embed" and value.dim() == 3 and value.shape != own[name].shape:
            prefix = 0 if getattr(body, "no_embed_class", False) else getattr(body, "num_prefix_tokens", 1)
            value = resample_abs_pos_embed(value, list(body.patch_embed.grid_size), num_prefix_tokens=prefix)
        taken[name] = value
    fault = f"The weights in {source} do not fit {card.architecture}"
    try:
        missing = [
            name for name in body.load_state_dict(taken, strict=False).missing_keys if not name.startswith(heads)
        ]
    except RuntimeError as error:
        raise NormvitError(f"{fault}: {str(error).splitlines()[1].strip()[:200]} Check --model-args.") from error
    if 2 * len(missing) > len(own):
        raise NormvitError(f"{fault}, which needs {some_of(missing, 3)}. Check --model.")
    if missing:
        warn(f"{source} has no weights for these, which start afresh: {some_of(missing, 3)}")

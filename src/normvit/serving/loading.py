"""Opens a trained model, from a run folder or an ONNX file."""

import os
from pathlib import Path

import torch

from normvit import exporting
from normvit.data.batches.loader import generators_restored
from normvit.runs.saved_model import SavedModel
from normvit.serving.predictor import Predictor
from normvit.tasks import task_for
from normvit_runtime.errors import NormvitError
from normvit_runtime.overrides import Overrides


def is_exported(run: str | os.PathLike[str]) -> bool:
    return os.fspath(run).lower().endswith(".onnx") and not os.path.isdir(os.path.expanduser(run))


def device_for(run: str | os.PathLike[str], device: str, precision: str) -> str:
    """`device`, with auto narrowed to the CPU for what runs only there."""
    return "cpu" if device == "auto" and (is_exported(run) or precision == "int8") else device


def from_onnx(path: str | os.PathLike[str], overrides: Overrides) -> Predictor:
    exporting.require("onnxruntime")
    from normvit.exporting.runtime import open_exported

    card, model = open_exported(Path(path).expanduser())
    if overrides.max_objects not in (None, card.max_objects):
        raise NormvitError("An ONNX file's --max-objects is fixed. Give the run folder that it came from.")
    return Predictor(task_for(card).overridden(overrides), model, torch.device("cpu"))


def from_saved(saved: SavedModel, overrides: Overrides, device: torch.device, precision: str) -> Predictor:
    with generators_restored():
        task = task_for(saved.card).overridden(overrides)
        return Predictor(task, saved.load_into(task.build_model()).to(device), device, precision)

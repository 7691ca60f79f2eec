"""Opens a trained model, from a run folder or an ONNX file."""

import os
from pathlib import Path

import torch

from normvit import exporting
from normvit.data.batches.loader import generators_restored
from normvit.engine.world import pick_device
from normvit.errors import NormvitError
from normvit.runs.folder import RunFolder
from normvit.serving.predictor import Predictor
from normvit.tasks import task_for
from normvit.tasks.overrides import Overrides


def is_exported(run: str | os.PathLike[str]) -> bool:
    return os.fspath(run).lower().endswith(".onnx") and not os.path.isdir(os.path.expanduser(run))


def device_for(run: str | os.PathLike[str], device: str, precision: str) -> str:
    """`device`, with auto narrowed to the CPU for what runs only there."""
    return "cpu" if device == "auto" and (is_exported(run) or precision == "int8") else device


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    last: bool = False,
    tile: int | None = None,
    img_size: int | None = None,
    max_objects: int | None = None,
    precision: str = "fp32",
) -> Predictor:
    """`normvit.load`, which documents the arguments, short of calibrating."""
    overrides = Overrides(tile, img_size, max_objects)
    if is_exported(run):
        exporting.require("onnxruntime")
        from normvit.exporting.runtime import open_exported

        if last or device not in ("auto", "cpu"):
            raise NormvitError("An ONNX file is one model, and runs here on the CPU. Leave out --last and --device.")
        if precision != "fp32":
            raise NormvitError(
                "An ONNX file runs as it was written, so leave out --precision. For int8, give the run folder that it "
                "came from, or export that with --int8."
            )
        card, model = open_exported(Path(run).expanduser())
        if max_objects not in (None, card.max_objects):
            raise NormvitError("An ONNX file's --max-objects is fixed. Give the run folder that it came from.")
        return Predictor(task_for(card).overridden(overrides), model, torch.device("cpu"))
    saved, chosen = RunFolder(run).open_model(last), pick_device(device_for(run, device, precision))
    with generators_restored():
        task = task_for(saved.card).overridden(overrides)
        return Predictor(task, saved.load_into(task.build_model()).to(chosen), chosen, precision)

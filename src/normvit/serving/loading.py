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
    """Open a trained model, to predict with.

    Args:
        run: A run folder, its `best/` folder alone, or an exported ONNX file.
        device: auto, cpu, cuda, cuda:N or mps.
        last: Take the run's last checkpoint instead of its best model.
        tile: For boxes and masks: cut each image into overlapping tiles of this side, in its own pixels.
        img_size: The size that an image or a tile is run at, if not the one that the model was trained at.
        max_objects: For boxes: the most to find in an image.
        precision: fp32, or int8 for an MVFormer or ViBid on the CPU, which the device auto then means.
    """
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
        predictor = Predictor(task, saved.load_into(task.build_model()).to(chosen), chosen, precision)
    if precision != "fp32":
        # A model that cannot have this precision is refused now, and not at its first image.
        _ = predictor.optimized
    return predictor

"""Runs a trained model on images."""

import os
from collections.abc import Iterator

from torch import Tensor

from normvit.engine.world import pick_device
from normvit.inference import optimize
from normvit.planning import splits
from normvit.planning.calibration import calibration_split, sample_batches
from normvit.runs.folder import RunFolder
from normvit.serving.loading import device_for, from_onnx, from_saved, is_exported
from normvit.serving.predictor import Predictor
from normvit.tasks.task import Task
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.overrides import Overrides, Tile

__all__ = ["Predictor", "is_exported", "load"]

# Calibration samples tokens, so fewer images do when they are large.
_CALIBRATION_PIXELS, _LEAST_IMAGES, _MOST_IMAGES = 1_000_000, 4, 32


class _NoTrainingImages(Exception):
    """Tells a fault of the run's data, which int8 can do without, from a fault of the model."""


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    last: bool = False,
    tile: Tile = None,
    img_size: int | None = None,
    max_objects: int | None = None,
    precision: str = "fp32",
) -> Predictor:
    """Open a trained model, to predict with.

    Args:
        run: A run folder, its `best/` folder alone, or an exported ONNX file.
        device: auto, cpu, cuda, cuda:N or mps.
        last: Take the run's last checkpoint instead of its best model.
        tile: For boxes and masks: cut each image into overlapping tiles of this side, in its own pixels. "none"
            runs it whole.
        img_size: The size that an image or a tile is run at, if not the one that the model was trained at.
        max_objects: For boxes: the most to find in an image.
        precision: fp32, or int8 for an MVFormer or ViBid on the CPU, which the device auto then means. It calibrates
            on a few of the run's training images if they are still there, and else works without.
    """
    overrides = Overrides(tile, img_size, max_objects)
    if is_exported(run):
        _check_onnx_options(device, last, precision)
        return from_onnx(run, overrides)
    saved = RunFolder(run).open_model(last)
    predictor = from_saved(saved, overrides, pick_device(device_for(run, device, precision)), precision)
    if precision != "fp32":
        try:
            predictor.optimized = optimize(predictor.model, precision, _training_images(predictor.task, run))
        except _NoTrainingImages as reason:
            predictor.optimized = optimize(predictor.model, precision)
            say(f"int8 runs without calibration, as {reason}")
    return predictor


def _check_onnx_options(device: str, last: bool, precision: str) -> None:
    if last or device not in ("auto", "cpu"):
        raise NormvitError("An ONNX file is one model, and runs here on the CPU. Leave out --last and --device.")
    if precision != "fp32":
        raise NormvitError(
            "An ONNX file runs as it was written, so leave out --precision. For int8, give the run folder that it "
            "came from, or export that with --int8."
        )


def _training_images(task: Task, run: str | os.PathLike[str]) -> Iterator[Tensor]:
    if not task.card.classes:
        raise _NoTrainingImages("a run without labels does not record where each of its images is")
    count = min(max(_CALIBRATION_PIXELS // task.card.preprocessing.size**2, _LEAST_IMAGES), _MOST_IMAGES)
    try:
        data = RunFolder(run).data()
        say(f"int8 calibrates on the run's training images, in {data}")
        images = calibration_split(splits.open_for(task, data), task.card)
        yield from sample_batches(task, images, count)
    except NormvitError as error:
        raise _NoTrainingImages("the run's training images cannot be read") from error

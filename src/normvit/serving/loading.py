"""Opens a run's model in PyTorch."""

import os
from collections.abc import Iterator

from torch import Tensor

from normvit.data.batches.loader import generators_restored
from normvit.engine.backend import use_one_thread_if_forked
from normvit.engine.world import pick_device
from normvit.inference import optimize
from normvit.planning import evaluation
from normvit.planning.calibration import calibration_split, sample_batches
from normvit.runs.folder import RunFolder
from normvit.serving.predictor import TorchPredictor
from normvit.tasks import task_for
from normvit.tasks.task import Task
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.loading import is_exported
from normvit_runtime.overrides import Overrides

# Calibration needs a number of pixels, so it takes fewer images when they are large.
_CALIBRATION_PIXELS, _LEAST_IMAGES, _MOST_IMAGES = 1_000_000, 4, 32
_NO_OVERRIDES = Overrides()


class _NoTrainingImages(Exception):
    """The run's training images cannot be read. int8 then runs without calibration."""


def device_for(run: str | os.PathLike[str], device: str, precision: str) -> str:
    """Return `device`, with auto narrowed to the CPU for exported files, bf16 and int8, which run only there."""
    return "cpu" if device == "auto" and (is_exported(run) or precision != "fp32") else device


def load_run(
    run: str | os.PathLike[str],
    device: str = "auto",
    last: bool = False,
    overrides: Overrides = _NO_OVERRIDES,
    precision: str = "fp32",
) -> TorchPredictor:
    """Open a run folder, or its `best/` folder. The arguments are those of `normvit.load`."""
    use_one_thread_if_forked()
    saved, place = RunFolder(run).open_model(last), pick_device(device_for(run, device, precision))
    with generators_restored():
        task = task_for(saved.card).overridden(overrides)
        predictor = TorchPredictor(task, saved.load_into(task.build_model()).to(place), place)
    if precision == "bf16":
        predictor.backend.optimized = optimize(predictor.model, precision)
    elif precision != "fp32":
        try:
            predictor.backend.optimized = optimize(predictor.model, precision, _training_images(task, run))
        except _NoTrainingImages as reason:
            predictor.backend.optimized = optimize(predictor.model, precision)
            say(f"int8 runs without calibration, as {reason}")
    return predictor


def _training_images(task: Task, run: str | os.PathLike[str]) -> Iterator[Tensor]:
    if not task.card.classes:
        raise _NoTrainingImages("a run without labels does not record where each of its images is")
    count = min(max(_CALIBRATION_PIXELS // task.card.preprocessing.size**2, _LEAST_IMAGES), _MOST_IMAGES)
    try:
        data = RunFolder(run).data()
        say(f"int8 calibrates on the run's training images, in {data}")
        images = calibration_split(evaluation.open_for(task, data), task.card)
        yield from sample_batches(task, images, count)
    except NormvitError as error:
        raise _NoTrainingImages("the run's training images cannot be read") from error

"""Builds a run's fitted teacher: a frozen model with the run's classes, which sees images as the run does."""

import contextlib

import numpy as np
import torch
from torch import nn

from normvit.engine.job import Job
from normvit.inference import optimize
from normvit.models import dinov2, timm_models
from normvit.planning.calibration import sample_batches
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel
from normvit.tasks import task_for
from normvit.tasks.linear_fit import LinearFit
from normvit.weights import default_teacher, hashing
from normvit.weights.teachers import names_a_run, open_for_fitting
from normvit_runtime.errors import NormvitError

_CALIBRATION_PIXELS, _LEAST_CALIBRATION_IMAGES = 200_000, 4


def unfitted(job: Job, run: RunFolder) -> SavedModel:
    """Load the model that --teacher names, as a model for the run's classes whose last layer is not fitted yet."""
    name, own = job.settings.teacher, job.task.card
    assert name is not None
    name = default_teacher.local_name() if name == default_teacher.NAME else name
    teacher = open_for_fitting(name, job.settings.teacher_size, len(own.classes))
    if names_a_run(name):
        model = RunFolder(name).open_model().card.model_dump(include={"architecture", "arguments", "mvn", "binorm"})
    else:
        arguments = timm_models.own_arguments(name) | timm_models.size_arguments(name, teacher.preprocessing.size, True)
        model = {"architecture": timm_models.architecture_of(name), "arguments": arguments, "mvn": {}, "binorm": False}
    steps = teacher.preprocessing.model_copy(update=own.preprocessing.model_dump(include={"resize", "crop_pct"}))
    return SavedModel(own.model_copy(update=model | {"preprocessing": steps}), teacher.model.state_dict(), run.teacher)


def running_copy(job: Job, saved: SavedModel) -> tuple[nn.Module, str]:
    """Return the copy of the teacher that is run, and its precision: int8 for a DINOv2 on the CPU kernels."""
    task = task_for(saved.card)
    model = saved.load_into(task.build_model()).requires_grad_(False)
    if job.world.device.type == "cpu" and saved.card.architecture.partition(".")[0] in dinov2.DEPTHS:
        count = max(_CALIBRATION_PIXELS // saved.card.preprocessing.size**2, _LEAST_CALIBRATION_IMAGES)
        with contextlib.suppress(NormvitError):  # This CPU or this build has no int8.
            return optimize(model, "int8", sample_batches(task, job.train, count)), "int8"
    return model.to(job.world.device).to(memory_format=torch.channels_last), "fp32"


def digest_of(saved: SavedModel, head: bool = True) -> str:
    """Return a hash of the teacher's weights, with its last layer or without."""
    # Position tables are resampled for the teacher's size, and their last bits depend on the machine.
    names = {name for name in saved.weights if "pos" not in name} - set(() if head else _head_names(saved))
    return hashing.digest(saved.weights[name] for name in sorted(names))


def with_head(saved: SavedModel, head: LinearFit) -> SavedModel:
    """Return the teacher with this last layer."""
    weight, bias = _head_names(saved)
    rows = {weight: torch.from_numpy(head.weight), bias: torch.from_numpy(head.bias)}
    return saved._replace(weights=saved.weights | {name: values.float() for name, values in rows.items()})


def head_of(saved: SavedModel) -> LinearFit:
    """Return the teacher's last layer."""
    weight, bias = (saved.weights[name].numpy() for name in _head_names(saved))
    return LinearFit(weight, bias, np.nan)


def _head_names(saved: SavedModel) -> tuple[str, str]:
    """Return the names of the last layer's weight and bias."""
    layer = timm_models.default_cfg(saved.card.architecture).classifier
    return f"{layer}.weight", f"{layer}.bias"

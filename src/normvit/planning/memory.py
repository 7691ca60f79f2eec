"""Finds how many images fit on a device at once, and tries fewer when memory runs out all the same."""

import functools
import gc
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import torch

from normvit.data.batches.loader import TrainingBatch
from normvit.data.batches.sampler import MicroBatch
from normvit.engine import machine
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.world import World, was_launched
from normvit.ops.dispatch import backend
from normvit.runs.folder import RunFolder
from normvit.runs.lock import locked
from normvit.tasks.task import Objective
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError, OutOfMemory

T = TypeVar("T")

# Weights, gradients, two Adam moments, an average and the scored copies.
_BYTES_A_PARAMETER = 28


def rehearse(job: Job) -> tuple[int, int]:
    """Run a few images through a throwaway model. Gives its parameter count and the micro-batch that will fit."""
    settings, device = job.settings, job.world.device
    objective = job.task.objective(job.task.build_model(settings.drop_path), settings).train()
    parameters, bytes_an_image = sum(p.numel() for p in objective.model.parameters()), _estimated(job, objective)
    if settings.micro_batch_size:
        return parameters, settings.micro_batch_size
    # From total memory, not free memory, so that it never varies.
    room = 0.8 * machine.device_memory(device) - _BYTES_A_PARAMETER * parameters
    if device.type == "cuda":
        try:
            bytes_an_image = measured(job, objective)
        except torch.OutOfMemoryError:
            return parameters, 1
    elif device.type == "cpu":
        room /= 2
    fitting = max(1, int(room / max(bytes_an_image, 1)))
    return parameters, settings.batch_size if fitting >= settings.batch_size else 1 << fitting.bit_length() - 1


def _estimated(job: Job, objective: Objective) -> int:
    """The bytes that an image takes, from a forward pass on the CPU."""
    settings, batch = job.settings, _batch(job, pairs=1)
    try:
        with backend("auto" if job.world.device.type == "cpu" else "reference"):
            kept = machine.kept_for_backward(objective, batch.content) // 2
    except (RuntimeError, AssertionError, ValueError) as error:
        if "allocate" in str(error):
            raise
        reason = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
        raise NormvitError(
            f"{settings.model} cannot run at {settings.img_size} px: {reason}. Change --img-size."
        ) from error
    # Backward's own peak is the factor 2.
    return 2 * (kept if settings.precision == "fp32" else int(0.6 * kept))


def measured(job: Job, objective: Objective) -> int:
    """The bytes that one more image adds to the device's peak, with the run's kernels, precision and checkpointing."""
    device = job.world.device
    learner = Learner(objective, job.start, job.settings.model_copy(update={"compile": False}), World(device))
    two, four = (functools.partial(learner.backward, _batch(job, pairs), 0) for pairs in (1, 2))
    # The first pass makes the gradients and the libraries' workspaces, which then stay.
    two()
    less, more = machine.peak_memory(device, two), machine.peak_memory(device, four)
    # Where one large weight's gradient sets both peaks, their difference says nothing.
    return max((more - less) // 2, more // 8)


def _batch(job: Job, pairs: int) -> TrainingBatch:
    batch = job.batches()[MicroBatch([0, len(job.train_samples) - 1] * pairs, [0, 1] * pairs, 1.0)]
    if batch.content is None:
        raise NormvitError(f"Hardly any training image can be read. The first: {batch.unreadable[0]}.")
    return batch


def explaining(job: Job, may_retry: bool) -> AbstractContextManager[None]:
    held = math.ceil(job.sampler.step_size / (job.sampler.accumulation * job.world.size))
    if held == 1:
        remedy = "Add --grad-checkpointing, or start a new run with a lower --img-size or a smaller --model."
        return machine.explaining_memory(remedy)
    remedy = (
        f"Lower --micro-batch-size from {held} to {held // 2} or less, or add --grad-checkpointing. "
        "Accumulation keeps --batch-size as it is, and the run resumes."
    )
    return machine.explaining_memory(remedy, held // 2 if may_retry else None)


def retrying_smaller(run: RunFolder | None, attempt: Callable[[], T]) -> T:
    """Each further attempt resumes from the last checkpoint. A rank cannot do so alone; its launcher can."""
    while True:
        try:
            return attempt()
        except OutOfMemory as error:
            if error.smaller is None or was_launched() or run is None or not run.config.exists():
                raise
            with locked(run.path):
                settings = run.read_config().settings
                if error.smaller >= (settings.micro_batch_size or settings.batch_size):
                    raise
                run.update_config(settings=settings.model_copy(update={"micro_batch_size": error.smaller}))
            warn(f"out of memory; going on from the last checkpoint with micro-batches of {error.smaller}")
        gc.collect()
        torch.cuda.empty_cache()

"""Estimates how many images fit in a device's memory at once."""

import functools

import torch

from normvit.data.batches.loader import TrainingBatch
from normvit.data.batches.sampler import MicroBatch
from normvit.engine import machine
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.world import World
from normvit.ops.dispatch import backend
from normvit.tasks.task import Objective
from normvit_runtime.errors import NormvitError

# Weights, gradients, two Adam moments, an average and the scored copies.
_BYTES_PER_PARAMETER = 28


def estimate(job: Job) -> tuple[int, int]:
    """Return the model's parameter count and the micro-batch size that fits, by running a throwaway copy."""
    settings, device = job.settings, job.world.device
    objective = job.task.objective(job.task.build_model(settings.drop_path), settings).train()
    parameters = sum(p.numel() for p in objective.model.parameters())
    bytes_per_image = _bytes_from_forward(job, objective)
    if settings.micro_batch_size:
        return parameters, settings.micro_batch_size
    # Total memory, not free memory, so that the same command always gets the same size.
    room = 0.8 * machine.device_memory(device) - _BYTES_PER_PARAMETER * parameters
    if device.type == "cuda":
        try:
            bytes_per_image = _bytes_from_peak(job, objective)
        except torch.OutOfMemoryError:
            return parameters, 1
    elif device.type == "cpu":
        room /= 2  # The rest is for the image cache and other programs.
    fitting = max(1, int(room / max(bytes_per_image, 1)))
    return parameters, settings.batch_size if fitting >= settings.batch_size else 1 << fitting.bit_length() - 1


def _bytes_from_forward(job: Job, objective: Objective) -> int:
    """Estimate the bytes per image from the tensors that a forward pass on the CPU keeps for backward."""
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
    # Doubled for the temporary tensors of the backward pass.
    return 2 * (kept if settings.precision == "fp32" else int(0.6 * kept))


def _bytes_from_peak(job: Job, objective: Objective) -> int:
    """Measure the bytes that one more image adds to the device's peak memory in a real training step."""
    device = job.world.device
    learner = Learner(objective, job.start, job.settings.model_copy(update={"compile": False}), World(device))
    two, four = (functools.partial(learner.backward, _batch(job, pairs), 0) for pairs in (1, 2))
    # The first pass makes the gradients and the libraries' workspaces, which then stay.
    two()
    less, more = machine.peak_memory(device, two), machine.peak_memory(device, four)
    # Where one large weight's gradient sets both peaks, their difference says nothing.
    return max((more - less) // 2, more // 8)


def _batch(job: Job, pairs: int) -> TrainingBatch:
    """Return a batch that holds the first and the last training sample, `pairs` times each."""
    batch = job.batches()[MicroBatch([0, len(job.train_samples) - 1] * pairs, [0, 1] * pairs, 1.0)]
    if batch.content is None:
        raise NormvitError(f"Hardly any training image can be read. The first: {batch.unreadable[0]}.")
    return batch

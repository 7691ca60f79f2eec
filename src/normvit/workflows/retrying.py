"""Recovers from a failed run: retries with smaller micro-batches, or names the command that starts a new run."""

import gc
import itertools
import json
import math
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch

from normvit.engine import machine
from normvit.engine.job import Job
from normvit.engine.world import was_launched
from normvit.planning.resume import CannotResume
from normvit.runs.folder import RunFolder
from normvit.runs.lock import locked
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError, OutOfMemory

T = TypeVar("T")


@contextmanager
def suggesting_init(
    command: str, data: Sequence[Any], run: RunFolder | None, options: dict[str, Any]
) -> Iterator[None]:
    """Extend a CannotResume error with the whole command that starts a new run from this run's weights."""
    try:
        yield
    except CannotResume as error:
        assert run is not None
        out = next(path for n in itertools.count(2) if not os.path.lexists(path := f"{run.path.resolve()}-{n}"))
        words = ["normvit", command, *map(os.fspath, data), "--init", str(run.path), "--out", out]
        left_out = ["init", "weights", "pretrained", "teacher_cache"]
        # Release 0.1.0 ignored --val-fraction beside a val split, where a new run refuses it.
        left_out += [] if run.read_config().card.holdout else ["val_fraction"]
        for name, value in options.items():
            flag = name.replace("_", "-")
            if value is None or name in left_out:
                continue
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif name == "unlabelled" and isinstance(value, list | tuple):
                words += [f"--{flag}", *map(os.fspath, value)] * bool(value)
            else:
                words += [f"--{flag}", json.dumps(value) if isinstance(value, dict | list | tuple) else str(value)]
        raise NormvitError(f"{error} Or start a new run from its weights:\n  {shlex.join(words)}") from None


def explaining_memory(job: Job, may_retry: bool) -> AbstractContextManager[None]:
    """Turn a failed allocation into an OutOfMemory error that names the remedy and a micro-batch size to retry."""
    size = math.ceil(job.sampler.step_size / (job.sampler.accumulation * job.world.size))
    if size == 1:
        remedy = "Add --grad-checkpointing, or start a new run with a lower --img-size or a smaller --model."
        return machine.explaining_memory(remedy)
    remedy = (
        f"Lower --micro-batch-size from {size} to {size // 2} or less, or add --grad-checkpointing. "
        "Accumulation keeps --batch-size as it is, and the run resumes."
    )
    return machine.explaining_memory(remedy, size // 2 if may_retry else None)


def retrying_smaller(run: RunFolder | None, attempt: Callable[[], T]) -> T:
    """Call `attempt`, and again with smaller micro-batches after each OutOfMemory. A launched rank never retries."""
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

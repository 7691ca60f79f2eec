"""Takes a request to its end: plans the job, claims the run folder, and hands over to the engine."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from normvit import atomic
from normvit.console import say, warn
from normvit.data.batches.loader import generators_restored
from normvit.data.dataset import DataSet, fingerprint
from normvit.data.manifest import manifest
from normvit.engine import machine
from normvit.engine.first_model import make_objective
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.trainer import Trainer
from normvit.engine.world import joined
from normvit.errors import Diverged, NormvitError
from normvit.planning.job import plan_job
from normvit.planning.resume import check_same_data, resumed_settings
from normvit.recipes.request import Request
from normvit.runs.folder import RunFolder
from normvit.runs.lock import locked
from normvit.tasks import kind_for
from normvit.tasks.task import Objective

# Runs once the folder is the job's, and may give the job other samples.
BeforeTraining = Callable[[Job, Objective, RunFolder], Job]


def execute(
    request: Request,
    open_data: Callable[[], DataSet],
    run: RunFolder | None,
    dry_run: bool,
    before_training: BeforeTraining = lambda job, *_: job,
) -> dict[str, Any]:
    """`run` and the best model's validation figures, or for a dry run the resolved settings."""
    asked = request.settings
    if run is None and not dry_run:
        raise NormvitError("Name a folder for the run with --out.")
    with joined(asked.device) as world, generators_restored(), ExitStack() as stack:
        with machine.explaining_memory("Lower --img-size, or choose a smaller --model."):
            dataset = open_data()
            job = plan_job(kind_for(dataset, asked.task), dataset, run, request, world)
        if run is None or dry_run:
            return job.settings.model_dump(mode="json")
        with machine.explaining_memory(_memory_remedy(job)):
            if len(set(world.gather((fingerprint(job.train), fingerprint(job.val))))) > 1:
                raise NormvitError(f"The ranks see different images in {dataset.root}. Give each machine the same.")
            learner = Learner(make_objective(job), job.start, job.settings, world)
            world.on_main(lambda: _claim(job, run, stack))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
            progress = Trainer(before_training(job, learner.objective, run), learner, run).fit()
    if progress.best is None:
        raise Diverged("No epoch ended with a finite loss, so there is no model. Start again with a lower --lr.")
    if progress.unreadable:
        warn(f"{len(progress.unreadable):,} unreadable image(s) were skipped; `normvit check` lists them")
    metric = job.task.metric
    say(f"best {metric} {progress.best[metric]:.4f} at epoch {progress.best['epoch']}, saved in {run.best}")
    return {"run": str(run.path), **progress.best, "skipped_images": len(progress.unreadable)}


def _claim(job: Job, run: RunFolder, stack: ExitStack) -> None:
    """Lock the folder, then write the run's description or hold it against the one that is there."""
    stack.enter_context(locked(run.path))
    images = manifest({"train": job.train, "val": job.val}, job.task.card.classes)
    existing = run.existing_config()
    if existing is None:
        atomic.write_bytes(run.manifest, images)
        run.write_config(job.config)
        return
    # Checked again under the lock, as another job may have made the run since it was planned.
    resumed_settings(run, existing, job.settings.model_dump(), lambda: job.settings)
    check_same_data(run, images)
    if existing.settings.micro_batch_size != job.settings.micro_batch_size:
        settings = existing.settings.model_copy(update={"micro_batch_size": job.settings.micro_batch_size})
        run.write_config(existing.model_copy(update={"settings": settings}))


def _memory_remedy(job: Job) -> str:
    held = math.ceil(job.sampler.step_size / (job.sampler.accumulation * job.world.size))
    if held == 1:
        return "Add --grad-checkpointing, or start a new run with a lower --img-size or a smaller --model."
    return (
        f"Lower --micro-batch-size from {held} to {held // 2} or less, or add --grad-checkpointing. "
        "Accumulation keeps --batch-size as it is, and the run resumes."
    )

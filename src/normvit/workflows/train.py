"""Trains a model, or resumes the run that is already in the folder."""

import os
from contextlib import ExitStack
from typing import Any

import torch

from normvit import atomic
from normvit.console import say, warn
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import generators_restored
from normvit.data.dataset import fingerprint
from normvit.data.layouts import open_dataset
from normvit.data.manifest import manifest
from normvit.engine import machine
from normvit.engine.launch import launch
from normvit.engine.learner import Learner
from normvit.engine.trainer import Trainer
from normvit.engine.world import joined, was_launched
from normvit.errors import Diverged, NormvitError
from normvit.planning.job import Job, prepare
from normvit.planning.resume import check_same_data, resumed_settings
from normvit.recipes.request import gather
from normvit.recipes.settings import validated
from normvit.runs.folder import RunFolder
from normvit.runs.lock import locked
from normvit.tasks import build_model
from normvit.workflows.start import make_objective

Location = str | os.PathLike[str]


def train(
    data: Location,
    out: Location | None = None,
    *,
    recipe: str | None = None,
    config: Location | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train on the images in `data` and write the run to `out`. The same call again resumes it.

    `settings` are the fields of `Settings`. They override `config`, a TOML file, which overrides `recipe`.
    Returns `run` and the best model's validation figures. `dry_run` writes nothing and returns the resolved settings.
    """
    request = gather(recipe, config, settings)
    asked = validated(request.values)
    if out is None and not dry_run:
        raise NormvitError("Name a folder for the run with --out.")
    if asked.devices > 1 and not (was_launched() or dry_run):
        return launch(asked.devices, train, data=data, out=out, recipe=recipe, config=config, **settings)
    run = None if out is None else RunFolder(out)
    with joined(asked.device) as world, generators_restored(), ExitStack() as stack:
        with machine.explaining_memory("Lower --img-size, or choose a smaller --model."):
            job = prepare(open_dataset(data, asked.ignore_index), run, request, world)
        job.announce()
        if run is None or dry_run:
            return job.settings.model_dump(mode="json")
        with machine.explaining_memory(_memory_remedy(job)):
            trainer = _assemble(job, run)
            world.on_main(lambda: _claim(job, run, stack))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
            record = trainer.fit()
    if record.best is None:
        raise Diverged("No epoch ended with a finite loss, so there is no model. Start again with a lower --lr.")
    if record.unreadable:
        warn(f"{len(record.unreadable):,} unreadable image(s) were skipped; `normvit check` lists them")
    metric = job.task.metric
    say(f"best {metric} {record.best[metric]:.4f} at epoch {record.best['epoch']}, saved in {run.best}")
    return {"run": str(run.path), **record.best, "skipped_images": len(record.unreadable)}


def _assemble(job: Job, run: RunFolder) -> Trainer:
    if len(set(job.world.gather((fingerprint(job.data.train), fingerprint(job.data.val))))) > 1:
        raise NormvitError(f"The ranks see different images in {job.dataset.root}. Give every machine the same data.")
    objective = make_objective(job.task, job.settings, job.start, job.resuming, job.data.train)
    learner = Learner(objective, job.settings, job.world)
    validation = Reader(job.data.val, job.task.enough)
    return Trainer(job.task, learner, build_model(job.task.card), job.plan, job.batches(), validation, run)


def _claim(job: Job, run: RunFolder, stack: ExitStack) -> None:
    """Lock the folder, then write the run's description or hold it against the one that is there."""
    stack.enter_context(locked(run.path))
    images = manifest({"train": job.data.train, "val": job.data.val}, job.data.classes)
    config, existing = job.config(), run.existing_config()
    if existing is None:
        atomic.write_bytes(run.manifest, images)
        atomic.write_json(run.config, config)
        return
    # Checked again under the lock, as another job may have made the run since `prepare` looked.
    resumed_settings(run, existing, config["settings"], lambda: job.settings)
    check_same_data(run, images)
    if existing["settings"]["micro_batch_size"] != job.settings.micro_batch_size:
        existing["settings"]["micro_batch_size"] = job.settings.micro_batch_size
        atomic.write_json(run.config, existing)


def _memory_remedy(job: Job) -> str:
    held = -(-job.plan.step_size // (job.plan.accumulation * job.world.size))
    if held == 1:
        return "Add --grad-checkpointing, or start a new run with a lower --img-size or a smaller --model."
    return (
        f"Lower --micro-batch-size from {held} to {held // 2} or less, or add --grad-checkpointing. "
        "Accumulation keeps --batch-size as it is, and the run resumes."
    )

"""Takes a request to its end: plans the job, claims the run folder, and hands over to the engine."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from normvit.data.batches.loader import generators_restored
from normvit.data.labels.dataset import DataSet
from normvit.data.splits.checksums import file_checksums
from normvit.data.splits.holdout import fingerprint
from normvit.data.splits.manifest import manifest
from normvit.engine import machine
from normvit.engine.first_model import make_objective
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.trainer import Trainer
from normvit.engine.world import joined
from normvit.errors import Diverged
from normvit.planning import memory, resume
from normvit.planning.job import plan_job
from normvit.recipes.request import Request
from normvit.runs.folder import RunFolder
from normvit.runs.lock import locked
from normvit.tasks import kind_for
from normvit.tasks.task import Objective
from normvit.weights import digests
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic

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
    if run is None and not dry_run:
        raise NormvitError("Name a folder for the run with --out.")
    return memory.retrying_smaller(run, lambda: _attempt(request, open_data, run, dry_run, before_training))


def _attempt(
    request: Request,
    open_data: Callable[[], DataSet],
    run: RunFolder | None,
    dry_run: bool,
    before_training: BeforeTraining,
) -> dict[str, Any]:
    asked = request.settings
    with joined(asked.device) as world, generators_restored(), ExitStack() as stack:
        with machine.explaining_memory("Lower --img-size, or choose a smaller --model."):
            dataset = open_data()
            job = plan_job(kind_for(dataset, asked.task), dataset, run, request, world)
        if run is None or dry_run:
            return job.settings.model_dump(mode="json")
        if len(set(world.gather((fingerprint(job.train), fingerprint(job.val))))) > 1:
            raise NormvitError(f"The ranks see different images in {dataset.root}. Give each machine the same.")
        with memory.explaining(job, may_retry=asked.micro_batch_size is None), machine.deterministic_convolutions():
            result = _finish(job, run, stack, before_training)
    if result["skipped_images"]:
        warn(f"{result['skipped_images']:,} unreadable image(s) were skipped; `normvit check` lists them")
    metric = job.task.metric
    place = f"saved in {run.best}" if run.has_best() else f"but {run.best} is gone, so the last checkpoint stands in"
    say(f"best {metric} {result[metric]:.4f} at epoch {result['epoch']}, {place}")
    return {"run": str(run.path), **result}


def _finish(job: Job, run: RunFolder, stack: ExitStack, before_training: BeforeTraining) -> dict[str, Any]:
    world, learner = job.world, None
    if not job.resuming:
        # Before the folder is made, so that a start that fails leaves none.
        learner = Learner(make_objective(job), job.start, job.settings, world)
    world.on_main(lambda: _claim(job, run, stack))
    if result := world.on_main(lambda: resume.finished_result(run, job)):
        world.on_main(lambda: resume.check_same_models(run, run.read_config(), digests.of_files(job.settings)))
        return result
    learner = learner or Learner(make_objective(job), job.start, job.settings, world)
    teacher = getattr(learner.objective, "teacher", None)
    world.on_main(lambda: _hold_to_models(run, digests.of_teacher(teacher) | digests.of_files(job.settings)))
    progress = Trainer(before_training(job, learner.objective, run), learner, run).fit()
    if progress.best is None:
        raise Diverged("No epoch ended with a finite loss, so there is no model. Start again with a lower --lr.")
    world.on_main(lambda: run.update_config(finished=True))
    return progress.best | {"skipped_images": len(progress.unreadable)}


def _claim(job: Job, run: RunFolder, stack: ExitStack) -> None:
    """Lock the folder, then write the run's description or hold it against the one that is there."""
    stack.enter_context(locked(run.path))
    images = manifest({"train": job.train, "val": job.val}, job.task.card.classes)
    existing = run.existing_config()
    if existing is None:
        atomic.write_bytes(run.manifest, images)
        atomic.write_bytes(run.file_checksums, file_checksums([job.train, job.val]))
        run.write_config(job.config)
        return
    # Checked again under the lock, as another job may have made the run since it was planned.
    resume.resumed_settings(run, existing, job.settings.model_dump(), lambda: job.settings)
    resume.check_same_images(run, job, images)
    if not job.resuming:
        # It begins anew, and what it recorded was of weights that are gone.
        run.update_config(start=job.config.start, finished=False)
    if existing.settings.micro_batch_size != job.settings.micro_batch_size:
        micro_batch = {"micro_batch_size": job.settings.micro_batch_size}
        run.update_config(settings=existing.settings.model_copy(update=micro_batch))


def _hold_to_models(run: RunFolder, found: dict[str, str]) -> None:
    """Until its first checkpoint, a run has taken nothing from them."""
    if run.checkpoints.by_step():
        resume.check_same_models(run, run.read_config(), found)
    elif found:
        run.update_config(digests=found)

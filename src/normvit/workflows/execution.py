"""Runs a training job from start to end: plans it, locks its folder, trains, and scores the test split."""

import gzip
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from normvit.data.batches.loader import generators_restored
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.splits import manifest
from normvit.engine import machine
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.starting_model import make_objective
from normvit.engine.trainer import Trainer
from normvit.engine.world import joined
from normvit.errors import Diverged
from normvit.planning import resume
from normvit.planning.job import plan_job
from normvit.recipes.request import Request
from normvit.runs import model_card, saved_model
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.runs.lock import locked
from normvit.serving.predictor import TorchPredictor
from normvit.serving.scoring import score_predictor
from normvit.tasks import task_for
from normvit.tasks.task import Objective
from normvit.weights import digests
from normvit.workflows.model_summary import summarize_best
from normvit.workflows.retrying import explaining_memory, retrying_smaller
from normvit.workflows.teaching import with_fitted_teacher
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError

BeforeTraining = Callable[[Job, Objective, RunFolder], Job]


def execute(
    request: Request,
    open_data: Callable[[RunConfig | None], DataSet],
    run: RunFolder | None,
    dry_run: bool,
    before_training: BeforeTraining = lambda job, *_: job,
) -> dict[str, Any]:
    """Start or resume a run, and return its folder and scores.

    Args:
        request: The settings that the user gave.
        open_data: Opens the data, given the config of the run that is being resumed, if any.
        run: The run folder.
        dry_run: Write nothing, and return the resolved settings.
        before_training: Called once the folder is locked. It returns the job, perhaps with other samples.
    """
    if run is None and not dry_run:
        raise NormvitError("Name a folder for the run with --out.")

    def attempt() -> dict[str, Any]:
        with joined(request.settings.device) as world, generators_restored(), ExitStack() as stack:
            with machine.explaining_memory("Lower --img-size, or choose a smaller --model."):
                existing = world.on_main(run.existing_config) if run else None
                job, test = plan_job(open_data(existing), run, existing, request, world, dry_run)
            if run is None or dry_run:
                unused = set() if job.config.card.holdout else {"val_fraction"}
                return job.settings.model_dump(mode="json", exclude=unused)
            may_retry = request.settings.micro_batch_size is None
            with explaining_memory(job, may_retry), machine.deterministic_convolutions():
                result = _train(job, run, existing, stack, before_training)
                result |= _test_scores(job, run, test) if test else {}
                result |= world.on_main(lambda: _compared(job, run)) if job.settings.fit_teacher else {}
        if result["skipped_images"]:
            warn(f"{result['skipped_images']:,} unreadable image(s) were skipped; `normvit check` lists them")
        metric = job.task.metric
        place = f"saved in {run.best}" if run.has_best() else f"but {run.best} is gone, so the last checkpoint is used"
        say(f"best {metric} {result[metric]:.4f} at epoch {result['epoch']}, {place}")
        return {"run": str(run.path), **result}

    return retrying_smaller(run, attempt)


def _train(
    job: Job, run: RunFolder, existing: RunConfig | None, stack: ExitStack, before_training: BeforeTraining
) -> dict[str, Any]:
    """Train for whatever is left of the run, and return the best model's validation scores."""
    world, settings = job.world, job.settings
    # Built before the folder is made, so that a start that fails leaves no folder.
    learner = None if job.resuming else Learner(make_objective(job), job.start, settings, world)
    content = None if existing else _new_manifest(job)
    world.on_main(lambda: _lock(run, existing, stack))
    if content:
        world.on_main(lambda: run.create(job.config, content))
    if result := world.on_main(lambda: resume.finished_result(run, job.total_steps, settings.patience)):
        world.on_main(lambda: resume.check_same_models(run, digests.of_files(settings)))
        say("this run is already finished")
        return result
    learner = learner or Learner(make_objective(job), job.start, settings, world)
    teacher = getattr(learner.objective, "teacher", None)
    world.on_main(lambda: _record_attempt(job, run, digests.of_teacher(teacher) | digests.of_files(settings)))
    if settings.fit_teacher and (taught := with_fitted_teacher(job, run, learner.objective.model)) is not job:
        job, learner = taught, Learner(make_objective(taught), job.start, settings, world)
    progress = Trainer(before_training(job, learner.objective, run), learner, run).fit()
    if progress.best is None:
        raise Diverged("No epoch ended with a finite loss, so there is no model. Start again with a lower --lr.")
    world.on_main(run.mark_finished)
    return progress.best | {"skipped_images": len(progress.unreadable)}


def _compared(job: Job, run: RunFolder) -> dict[str, Any]:
    """Return the summaries of the teacher and the best model, under the key `models`. They are measured once."""
    summarize_best(run, job.world.device)
    return {"models": {name: summary.model_dump() for name, summary in run.read_config().models.items()}}


def _new_manifest(job: Job) -> bytes:
    """Return the manifest of a new run, after checking that every rank has the same."""
    sides, classes = {"train": job.train, "val": job.val}, job.task.card.classes
    content = manifest.encode(row for name, split in sides.items() for row in manifest.rows_of(name, split, classes))
    if len(set(job.world.gather(zlib.crc32(gzip.decompress(content))))) > 1:
        raise NormvitError(f"The ranks see different images in {job.dataset.name}. Give each machine the same.")
    return content


def _lock(run: RunFolder, existing: RunConfig | None, stack: ExitStack) -> None:
    """Lock the folder until `stack` closes, and check that it still holds the run that the job was planned from."""
    stack.enter_context(locked(run.path))
    if run.existing_config() != existing:
        raise NormvitError(f"Another job changed {run.path} while this one was starting. Run the command again.")


def _record_attempt(job: Job, run: RunFolder, found: dict[str, str]) -> None:
    """Update the config before training goes on. `found` are the digests of the teacher and the starting weights."""
    config = run.read_config()
    changed = {"micro_batch_size": job.settings.micro_batch_size, "patience": job.settings.patience}
    changes = {"settings": config.settings.model_copy(update=changed), "finished": False, "best": None}
    if job.settings.patience != config.settings.patience:
        changes |= {"requested": config.requested | {"patience": job.settings.patience}, "test": None}
    if run.checkpoints.by_step():
        resume.check_same_models(run, found)
        model_card.adopt(run, len(job.train))
    else:
        changes |= {"start": job.config.start, "digests": found, "test": None}
    run.update_config(**changes)


def _test_scores(job: Job, run: RunFolder, test: Split) -> dict[str, Any]:
    """Return the best model's scores on the test split, under the key `test`. They are computed once and stored."""
    world, settings = job.world, job.settings
    if stored := world.on_main(run.read_config).test:
        return {"test": stored}
    say(f"scoring the best model on {len(test):,} test images")
    saved = world.on_main(run.open_model)
    task = task_for(saved.card)
    predictor = TorchPredictor(task, saved.load_into(task.build_model()).to(world.device), world.device)
    size = min(job.sampler.micro_batch_size, task.pipeline.batch_size)
    scores = score_predictor(predictor, test, world, size, settings.workers, settings.strict).scores.as_dict()

    def store() -> None:
        run.update_config(test=scores)
        if best := saved_model.read_scores(run.best):
            model_card.write(run, best, len(job.train), task.pipeline.describe_resizing())

    world.on_main(store)
    return {"test": scores}

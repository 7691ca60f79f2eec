"""Fits a classifier run's teacher before the training begins, and attaches its outputs to the training images."""

import dataclasses
from pathlib import Path

import numpy as np
from torch import nn

from normvit.data.labels.dataset import Split
from normvit.engine.fitted_head import rarest_first
from normvit.engine.job import Job
from normvit.planning.resume import CannotResume
from normvit.runs import saved_model
from normvit.runs.comparison import FittedTeacher
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel
from normvit.tasks import balance
from normvit.tasks.classification.classifier import Classifier
from normvit.tasks.pretraining.cache import StoredRow, TeacherCache
from normvit.tasks.pretraining.targets import TeacherOutputs
from normvit.tasks.pretraining.views import WholeViews
from normvit.tasks.teaching.samples import TaughtImages
from normvit.tasks.teaching.trust import shared_draws
from normvit.weights.teachers import Teacher
from normvit.workflows import teacher_fit, teacher_model
from normvit.workflows.teacher_outputs import fill, open_cache
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError

# Tokens are averaged down to this many a side, so that DINOv2-S takes 50 kB an image at any size.
_LARGEST_GRID = 8
# Above this size a teacher is run on fewer labelled images, so that its time stays bounded.
_USUAL_SIZE = 168
# Without the unlabelled images, a run needs no more passes than this over the labelled ones.
_ENOUGH_PASSES = 40


def with_fitted_teacher(job: Job, run: RunFolder, student: nn.Module) -> Job:
    """Fit and save the run's teacher unless that is done, and return the job that learns from it.

    If the teacher is too poor on the data, the job has labels alone. `student` has its starting weights.
    """
    world, settings = job.world, job.settings
    record = world.on_main(run.read_config).teacher
    if record and not record.trust:
        return _untaught(job)
    kept = world.on_main(lambda: _kept_teacher(run, record)) if record else None
    saved = kept or world.on_main(lambda: teacher_model.unfitted(job, run))
    model, precision = teacher_model.running_copy(job, saved)
    teacher = Teacher(settings.teacher or "", model, saved.card.preprocessing, [])
    outputs = TeacherOutputs(teacher, world.device, largest_grid=_LARGEST_GRID)
    say(f"teacher  {teacher.name} at {teacher.preprocessing.size} px, in {precision}")

    def cached(name: str, images: Split) -> tuple[TeacherCache, np.ndarray]:
        """Return the cache of these images' outputs, and their pooled features."""
        folder = Path(settings.teacher_cache or run.path / "teacher-outputs").expanduser() / name
        digest = f"{teacher_model.digest_of(saved, head=False)} {teacher.preprocessing.model_dump_json()}"
        cache = open_cache(folder, WholeViews.of(images, teacher.preprocessing), outputs, digest, world)
        fill(cache, world)
        return cache, cache.pooled()

    limit = round((settings.teacher_images or 0) * min(_USUAL_SIZE / teacher.preprocessing.size, 1) ** 2)
    chosen = rarest_first(job)[: max(limit, len(saved.card.classes))]
    labelled = np.sort(chosen)
    cache, pooled = cached("labelled", job.train.subset(labelled))
    trust = record.trust if record else 0.0
    if not kept:
        # An unreadable image has zeros.
        chosen = chosen[pooled[np.searchsorted(labelled, chosen)].any(1)]
        features = pooled[np.searchsorted(labelled, chosen)]
        head = world.on_main(lambda: teacher_fit.fit_head(job, features, chosen))
        saved = teacher_model.with_head(saved, head)
        if record:
            _check_same(run, record, saved, "Fitting it again gave other weights, as another CPU can. Restore it.")
        else:
            trust = world.on_main(lambda: teacher_fit.measure_trust(job, student, features, chosen, head))
        teacher_fit.score_and_save(job, run, saved, outputs, precision, trust)
    if not trust:
        return _untaught(job)
    parts = [(labelled, cache, pooled)]
    if job.unlabelled:
        parts.append((len(job.train) + np.arange(len(job.unlabelled)), *cached("unlabelled", job.unlabelled)))
    return _taught(job, saved, parts, trust)


def _untaught(job: Job) -> Job:
    """Return the job with shorter epochs, if it was planned for unlabelled images that it now cannot use."""
    if job.repeats is None or not job.unlabelled:
        return job
    passes = min(max(_ENOUGH_PASSES / job.settings.epochs, 1), job.repeats.mean())
    return dataclasses.replace(job, repeats=job.repeats * (passes / job.repeats.mean()))


def _taught(job: Job, saved: SavedModel, parts: list[tuple[np.ndarray, TeacherCache, np.ndarray]], trust: float) -> Job:
    """Return the job with soft targets. Each part is some samples' indices, cache and pooled features."""
    assert isinstance(job.task, Classifier)
    outputs: dict[int, tuple[np.ndarray, StoredRow]] = {}
    repeats = job.repeats
    for indices, cache, pooled in parts:
        probabilities = job.task.soft_targets(teacher_model.head_of(saved).logits(pooled), job.settings)
        outputs |= {index: (probabilities[row], cache(row, 0)) for row, index in enumerate(indices.tolist())}
    if job.unlabelled and repeats is not None:
        repeats = job.world.gather(shared_draws(repeats, probabilities, trust, balance.resamples(job.settings)))[0]
    samples = TaughtImages(job.train, job.unlabelled, len(saved.card.classes), outputs, cache.targets.layout, trust)
    return dataclasses.replace(job, train_samples=samples, repeats=repeats)


def _kept_teacher(run: RunFolder, record: FittedTeacher) -> SavedModel | None:
    """Return the teacher in the run's folder, or None if it is gone or damaged, and so is to be fitted again."""
    try:
        saved = saved_model.load(run.teacher)
    except NormvitError:
        return None
    _check_same(run, record, saved, "Restore that folder, or move it away to have it fitted again.")
    return saved


def _check_same(run: RunFolder, record: FittedTeacher, saved: SavedModel, remedy: str) -> None:
    if teacher_model.digest_of(saved) != record.digest:
        raise CannotResume(
            f"{run.teacher} is no longer the teacher that the run has learned from, and the run is left as it is. "
            f"{remedy}"
        )

"""Fits the teacher's head on its cached features, scores and saves it, and measures how far to trust it."""

import numpy as np
import torch
from torch import nn

from normvit.data.batches.cache import Reader
from normvit.engine.backend import TorchBackend
from normvit.engine.job import Job
from normvit.engine.scoring import score
from normvit.runs import model_card, saved_model
from normvit.runs.comparison import FittedTeacher
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel
from normvit.runs.scores import BestScores
from normvit.tasks import task_for
from normvit.tasks.classification.classifier import Classifier
from normvit.tasks.linear_fit import LinearFit
from normvit.tasks.pretraining.targets import TeacherOutputs
from normvit.tasks.teaching.trust import trust_in
from normvit.workflows import teacher_model
from normvit.workflows.model_summary import summarize
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.prepared import PreparedImages, SkippedImages

_IMAGES_COMPARED, _BATCH = 600, 16


def fit_head(job: Job, features: np.ndarray, indices: np.ndarray) -> LinearFit:
    """Fit a last layer on the features of the training images with these indices."""
    assert isinstance(job.task, Classifier)
    if not np.isfinite(features).all():
        raise NormvitError(f"{job.settings.teacher} gives NaN or infinity on these images. Choose another --teacher.")
    return job.task.fit_head(features, list(job.train.targets[indices]), job.settings, {})


def measure_trust(job: Job, student: nn.Module, features: np.ndarray, indices: np.ndarray, head: LinearFit) -> float:
    """Return how much the teacher is to count, and say why. `indices` have the rarest classes first."""
    assert isinstance(job.task, Classifier)

    def gain(fit: LinearFit, images: np.ndarray) -> float:
        guess = fit_head(job, np.zeros((len(images), 1), np.float32), images).loss
        # With one image a class nothing can be held out, and the student has little else to learn from.
        return 1 - fit.loss / guess if guess else 1.0

    overall, lead, beside = gain(head, indices), 0.0, ""
    # A student that has learned these labels already would look better than it is.
    if not job.start.trained_classes(job.task.card):
        few = indices[:_IMAGES_COMPARED]
        theirs = overall if len(few) == len(indices) else gain(fit_head(job, features[: len(few)], few), few)
        ours = gain(fit_head(job, _embedded(job, student, few), few), few)
        lead, beside = theirs - ours, f"; the student's starting features have {ours:.0%}"
        beside += f", against its {theirs:.0%} on the same {len(few):,} images" * (len(few) < len(indices))
    trust = round(trust_in(overall, lead, job.task.good_gain), 2)
    unused = "does not teach" + ", and the unlabelled images are not used" * bool(job.unlabelled)
    say(f"teacher  its cross-validated gain over guessing is {overall:.0%}{beside}")
    say(f"teacher  so it {f'teaches at a strength of {trust:.0%}' if trust else unused}")
    return trust


def _embedded(job: Job, student: nn.Module, indices: np.ndarray) -> np.ndarray:
    """Return the student's features of the training images with these indices."""
    images = PreparedImages(Reader(job.train, job.task.pipeline.min_side), job.task.pipeline.prepare)
    backend = TorchBackend(job.task, student, job.world.device)
    batches = (images[indices[start : start + _BATCH].tolist()] for start in range(0, len(indices), _BATCH))
    return np.concatenate([backend.embed([image.inputs for image in batch]) for batch in batches])


def score_and_save(
    job: Job, run: RunFolder, saved: SavedModel, outputs: TeacherOutputs, precision: str, trust: float
) -> None:
    """Score the fitted teacher on the validation images, and write its folder and its record in the run's config."""
    task, head, settings = task_for(saved.card), teacher_model.head_of(saved), job.settings

    def backend(images: np.ndarray) -> dict[str, np.ndarray]:
        pooled, _ = outputs.layout.split(outputs.of_images(torch.from_numpy(images)))
        return {"logits": head.logits(pooled.cpu().numpy())}

    images, skipped = Reader(job.val, task.pipeline.min_side), SkippedImages(settings.strict)
    scored = score(backend, task, images, job.world, _BATCH, settings.workers or 0, skipped, tune=True)
    assert scored is not None

    def save() -> None:
        best, summary = BestScores(0, "live", scored.scores), summarize(task, backend, precision, scored.scores)
        saved_model.save(run.teacher, scored.card, saved.weights, best)
        model_card.write_teacher(run, scored.card, best, len(job.train), task.pipeline.describe_resizing())
        run.update_config(teacher=FittedTeacher(summary=summary, digest=teacher_model.digest_of(saved), trust=trust))
        say(f"teacher  {task.metric} {summary.score:.4f} on the validation images, saved in {run.teacher}")

    job.world.on_main(save)

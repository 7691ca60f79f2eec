"""Builds the model that a job's training starts from, and fits its new layers."""

import dataclasses
import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from normvit.adapt import calibrate
from normvit.adapt.surgery import set_alphas_to_one
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import generators_restored, seed_generators
from normvit.data.batches.sampler import Sampler, derive_seed
from normvit.engine.fitted_head import fit_head, temper_head
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.machine import autocast
from normvit.tasks.task import Objective
from normvit.tasks.teaching.loss import TaughtLoss
from normvit.tasks.teaching.samples import TaughtImages
from normvit.weights import bodies
from normvit.weights.starts.start import SAMPLE_BATCH
from normvit.weights.teachers import open_teacher
from normvit_runtime.prepared import PreparedImages

_CALIBRATION_BATCHES = 4


def make_objective(job: Job) -> Objective:
    """Build a job's model with its starting weights, wrapped in its loss. A resumed run's are loaded later."""
    task, settings = job.task, job.settings
    earlier = None if job.resuming else job.start.trained_head()
    seed_generators(derive_seed(settings.seed, "weights"))
    body = job.start.resumed_body(task.card) if job.resuming else _first_body(job)
    job.start.freeze(body)
    model = task.assemble(body)
    if earlier is not None and earlier.card.head and task.card.head:
        task.spread_class_rows(model, earlier.card, job.total_steps)
        task.load_head(model, earlier)
    if isinstance(taught := job.train_samples, TaughtImages):
        of_logits, weight = task.objective(nn.Identity(), settings), settings.teacher_weight * taught.trust
        return TaughtLoss(model, of_logits, settings.img_size, taught.layout, weight)
    if settings.teacher and not settings.fit_teacher:
        return task.objective(model, settings, open_teacher(settings.teacher, settings.teacher_size))
    return task.objective(model, settings)


def fit_new_layers(job: Job, learner: Learner) -> None:
    """Before a new run's first step, fit its classifier and its loss's own layers on training images."""
    card, settings = job.task.card, job.settings
    trained = set(job.start.trained_classes(card) if settings.fit_head else [])
    needs_head = settings.fit_head and len(trained) < len(card.classes)
    if needs_head:
        fit_head(job, learner.objective.model, [i for i, name in enumerate(card.classes) if name in trained])
    _start_objective(job, learner.objective)
    # Tempering scales the trained rows too, and at a rate of 0 they must come out as they went in.
    if needs_head and (settings.lr > 0 or not trained):
        temper_head(job, learner)
    _start_from_training(job, learner.objective)
    learner.restart_average()


def _start_objective(job: Job, objective: Objective) -> None:
    if objective.sample_size:
        device = job.world.device
        batches = _sample(job, job.settings.seed, -(-min(objective.sample_size, len(job.train)) // SAMPLE_BATCH))
        with autocast(device, job.settings.precision):
            objective.start_from(images.to(device) for images in batches)
        job.world.broadcast(objective.state_dict().values())


def _start_from_training(job: Job, objective: Objective) -> None:
    if objective.training_sample_size:
        size = min(job.sampler.micro_batch_size, SAMPLE_BATCH)
        sampler, source = dataclasses.replace(job.sampler, batch_size=size, rank=0, ranks=1), job.batches()
        steps = min(objective.training_sample_size, 2 * sampler.images) // size + 1
        batches = (source[micro_batch].content for micro_batch in sampler.micro_batches(0, steps))
        objective.start_from_training(tree_map_only(Tensor, lambda x: x.to(job.world.device), b) for b in batches if b)
        job.world.broadcast(objective.state_dict().values())


def _first_body(job: Job) -> nn.Module:
    """Build the backbone with its starting weights and any MVN or BiNorm, and calibrate new batch statistics."""
    card, start, sample = job.task.card, job.start, functools.partial(_sample, job, job.settings.seed)
    body = start.initial_body(card)
    if fitted := job.world.on_main(lambda: _fitted_weights(job, body)):
        body.load_state_dict(body.state_dict() | fitted)
    body = bodies.retrofitted(body, card)
    earlier = start.trained_head()
    has_new_norms = bool(card.mvn) and not (earlier and earlier.card.mvn)
    if has_new_norms and job.settings.norm_init == "paper":
        set_alphas_to_one(body, card.mvn)
    if has_new_norms or start.needs_calibration:
        calibrate(body, sample(_CALIBRATION_BATCHES))
    return body


def _fitted_weights(job: Job, body: nn.Module) -> dict[str, Tensor]:
    """Return any starting weights that are fitted on training images, leaving the random state as it was."""
    # The run's random numbers must be the same on every rank, and whether or not the weights were made before.
    with generators_restored():
        # The same images for every seed, so that one run's weights can serve the next.
        return job.start.fitted_weights(body, job.task.card, functools.partial(_sample, job, 0), job.world.device)


def _sample(job: Job, seed: int, batches: int) -> Iterator[Tensor]:
    """Yield batches of centre-cropped, normalized training images."""
    crops = job.task.card.preprocessing.model_copy(update={"size": job.task.square_side})
    prepared = PreparedImages(Reader(job.train, job.task.pipeline.min_side), crops.centre_crop)
    sampler = Sampler(len(job.train), SAMPLE_BATCH, SAMPLE_BATCH, seed)
    for micro_batch in sampler.micro_batches(0, batches):
        if readable := [image.inputs for image in prepared[micro_batch.indices] if not image.error]:
            yield torch.from_numpy(crops.stack(readable))

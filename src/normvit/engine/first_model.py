"""The model that a job's training starts from."""

import functools
from collections.abc import Iterator

from torch import Tensor, nn

from normvit.adapt import calibrate
from normvit.adapt.surgery import start_as_the_paper
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import PreparedImages, seed_generators
from normvit.data.batches.sampler import Sampler, derive_seed
from normvit.engine.job import Job
from normvit.tasks.task import Objective
from normvit.weights import bodies
from normvit.weights.teachers import open_teacher

_CALIBRATION_BATCHES, _SAMPLE_BATCH = 4, 16


def make_objective(job: Job) -> Objective:
    task, settings = job.task, job.settings
    earlier = None if job.resuming else job.start.trained_head()
    seed_generators(derive_seed(settings.seed, "weights"))
    model = task.assemble(job.start.resumed_body(task.card) if job.resuming else _first_body(job))
    if earlier is not None and earlier.card.head:
        task.load_head(model, earlier)
    if settings.teacher:
        return task.taught_objective(model, settings, open_teacher(settings.teacher, settings.teacher_size))
    return task.objective(model, settings)


def _first_body(job: Job) -> nn.Module:
    card, start, sample = job.task.card, job.start, functools.partial(_sample, job)
    body = bodies.retrofitted(start.first_body(card, sample), card)
    has_new_norms = bool(card.mvn) and not (start.earlier and start.earlier.card.mvn)
    if has_new_norms and job.settings.norm_init == "paper":
        start_as_the_paper(body, card.mvn)
    if has_new_norms or start.needs_calibration:
        calibrate(body, sample(_CALIBRATION_BATCHES))
    return body


def _sample(job: Job, batches: int) -> Iterator[Tensor]:
    card = job.task.card
    crops = card.preprocessing.model_copy(update={"size": 224} if card.head else {})
    prepared = PreparedImages(Reader(job.train, None if card.head else crops.min_side), crops.centre_crop)
    sampler = Sampler(len(job.train), _SAMPLE_BATCH, _SAMPLE_BATCH, job.settings.seed)
    for micro_batch in sampler.micro_batches(0, batches):
        if readable := [image.inputs for image in prepared[micro_batch.indices] if not image.error]:
            yield crops.stack(readable)

"""Scores a model on a split. Each image counts once, however many ranks share the work."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import loading
from normvit.engine.world import World
from normvit.runs.scores import Scores
from normvit.tasks.task import Task
from normvit_runtime.backends import Backend
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.prepared import PreparedImages, SkippedImages


class Scored(NamedTuple):
    """The scores of a split, with each image's result and the errors of unreadable images."""

    scores: Scores
    # What `Task.compare` returned, by the image's index.
    outcomes: dict[int, Any]
    unreadable: list[str]
    # The model's card, with any thresholds that were tuned.
    card: Card


def score(
    backend: Backend,
    task: Task,
    read: Reader,
    world: World,
    batch_size: int,
    workers: int,
    unreadable: SkippedImages,
    should_stop: Callable[[], object] = bool,
    tune: bool = False,
) -> Scored | None:
    """Predict and score every image of a split, or return None if `should_stop` interrupted any rank.

    With `tune`, the task first fits its thresholds to these images.
    """
    starts = range(0, len(read.split), batch_size)[world.rank :: world.size]
    requests = [list(range(start, min(start + batch_size, len(read.split)))) for start in starts]
    outcomes: dict[int, Any] = {}
    errors: list[str] = []
    with loading(PreparedImages(read, task.pipeline.prepare), requests, workers) as batches:
        for batch in batches:
            if should_stop():
                break
            errors += [image.error for image in batch if image.error]
            unreadable.note(image.error for image in batch if image.error)
            good = [image for image in batch if not image.error]
            predictions = task.pipeline.predict(backend, [image.inputs for image in good]) if good else []
            for image, prediction in zip(good, predictions, strict=True):
                outcomes[image.key] = task.compare(prediction, image.target)
    parts = world.gather((outcomes, errors))
    outcomes = dict(sorted((item for part, _ in parts for item in part.items()), key=lambda item: item[0]))
    errors = sorted(error for _, part in parts for error in part)
    if len(outcomes) + len(errors) < len(read.split):
        return None
    if not outcomes:
        raise NormvitError(f"None of the {len(errors):,} images to score can be read. The first: {errors[0]}.")
    task = task.tuned(list(outcomes.values())) if tune else task
    scores = dataclasses.replace(task.summarize(list(outcomes.values())), count=len(outcomes), skipped=len(errors))
    return Scored(scores, outcomes, errors, task.card)

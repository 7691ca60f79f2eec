"""Scores a model on a split. Each image counts once, however many ranks share the work."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import inference_mode, nn

from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import PreparedImages, loading
from normvit.engine.world import World
from normvit.runs.scores import Scores
from normvit.tasks.task import Task
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError


class Scored(NamedTuple):
    scores: Scores
    # By the image's index.
    outcomes: dict[int, Any]
    unreadable: list[str]
    # That of the model as it was scored.
    card: Card


class SkippedImages:
    """Names each bad file once, and counts them."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.seen: set[str] = set()

    def note(self, errors: Iterable[str]) -> None:
        for error in errors:
            if self.strict:
                raise NormvitError(f"Cannot read {error}. Mend or remove it, or leave out --strict to skip it.")
            if error not in self.seen:
                self.seen.add(error)
                warn(f"skipped {error}", from_any_rank=True)


def score(
    model: nn.Module,
    task: Task,
    read: Reader,
    world: World,
    batch_size: int,
    workers: int,
    unreadable: SkippedImages,
    should_stop: Callable[[], object] = bool,
    tune: bool = False,
) -> Scored | None:
    """None if `should_stop` cut any rank short. With `tune`, the task first fits its thresholds to these images."""
    starts = range(0, len(read.split), batch_size)[world.rank :: world.size]
    requests = [list(range(start, min(start + batch_size, len(read.split)))) for start in starts]
    outcomes: dict[int, Any] = {}
    errors: list[str] = []
    with loading(PreparedImages(read, task.prepare), requests, workers) as batches, inference_mode():
        for batch in batches:
            if should_stop():
                break
            errors += [image.error for image in batch if image.error]
            unreadable.note(image.error for image in batch if image.error)
            good = [image for image in batch if not image.error]
            predictions = task.predict(model, [image.inputs for image in good], world.device) if good else []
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

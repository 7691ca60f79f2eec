"""Decides whether a new classifier run fits a teacher, and chooses the settings that go with one."""

import math
from typing import Any

import torch

from normvit.errors import NoPretrainedWeights
from normvit.models import timm_models
from normvit.recipes.settings import Settings, validated
from normvit.tasks import TaskKind
from normvit.tasks.defaults import clamp
from normvit.weights import default_teacher, teachers
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError

# A taught model overfits later, so its default run is longer.
_LONGER = 1.2
# DINOv2's tokens a side, on a GPU and at the most on a CPU. There only a small data set gets more than the fewest,
# so that all its images' tokens stay within the budget.
_TOKENS_ON_GPU, _MOST_TOKENS, _FEWEST_TOKENS, _TOKEN_BUDGET = 16, 12, 10, 260_000


def most_images(asked: Settings, device: torch.device) -> int:
    """Return the most labelled images that a fitted teacher is run on, which is also the most unlabelled ones."""
    return asked.teacher_images or (10_000 if device.type == "cpu" else 50_000)


def to_fit(kind: TaskKind, given: dict[str, Any], dry_run: bool) -> str | None:
    """Return the name of the teacher that a new run fits, or None. Download the default one if need be."""
    asked, own = validated(given), kind.implementation().task_settings
    if "fit_teacher" not in own:
        return None
    # Without `teacher` among its settings, a task cannot run one at every step.
    is_needed = bool(asked.fit_teacher or asked.unlabelled or (asked.teacher and "teacher" not in own))
    is_declined = not (given.get("teacher", True) and given.get("fit_teacher", True))
    if is_needed and is_declined:
        wanted = "--unlabelled" if asked.unlabelled else "--teacher" if asked.teacher else "--fit-teacher"
        other = "--no-fit-teacher" if given.get("teacher", True) else "--teacher none"
        raise NormvitError(f"{wanted} needs a teacher with a fitted head here, which {other} turns off. Drop one.")
    names_a_start = "model" in given or asked.init or asked.weights or not given.get("pretrained", True)
    if not is_needed and (names_a_start or asked.teacher):
        return None
    if not is_needed and (is_declined or not asked.teacher_weight):
        say("teacher  none, as asked")
        return None
    name = asked.teacher or default_teacher.NAME
    try:
        if name == default_teacher.NAME:
            default_teacher.check_available() if dry_run else default_teacher.local_name()
        elif not dry_run:
            teachers.open_for_fitting(name, asked.teacher_size, classes=2)
    except NoPretrainedWeights as error:
        if is_needed:
            raise
        warn(f"training without a teacher. {error}")
        return None
    return name


def with_teacher(
    settings: Settings, name: str, given: dict[str, Any], labelled: int, unlabelled: int, device: torch.device
) -> Settings:
    """Return a new run's settings with a fitted teacher. `labelled` counts the validation images too."""
    chosen: dict[str, Any] = {"teacher": name, "fit_teacher": True, "teacher_images": most_images(settings, device)}
    chosen["teacher_size"] = size = teachers.default_size(name, settings.img_size)
    if size:
        # Unlabelled images count for less, as the student gains most there from a better teacher.
        affordable = math.isqrt(_TOKEN_BUDGET // (labelled + unlabelled // 3))
        tokens = clamp(affordable, _FEWEST_TOKENS, _MOST_TOKENS) if device.type == "cpu" else _TOKENS_ON_GPU
        chosen["teacher_size"] = max(size, timm_models.patch_size(name) * tokens)
    if not (given.keys() & {"epochs", "steps"}):
        chosen["epochs"] = round(_LONGER * settings.epochs)
    return validated(settings.model_dump() | {key: x for key, x in chosen.items() if given.get(key) is None})

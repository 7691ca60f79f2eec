"""Digests of the models that a run starts from and learns from."""

import contextlib

from torch import Tensor

from normvit.recipes.settings import Settings
from normvit.weights.files import read_weights
from normvit.weights.hashing import digest
from normvit.weights.teachers import Teacher, names_a_run
from normvit_runtime.errors import NormvitError


def of_files(settings: Settings) -> dict[str, str]:
    """`start` and `teacher`, where they are on this disk and can still be read."""
    teacher = settings.teacher if settings.teacher and names_a_run(settings.teacher) else None
    digests = {}
    for role, place in (("start", settings.init or settings.weights), ("teacher", teacher)):
        if place is not None:
            with contextlib.suppress(NormvitError):
                found = read_weights(place)
                card = found.card
                digests[role] = _digest(
                    found.weights, card and (card.classes, card.preprocessing.mean, card.preprocessing.std)
                )
    return digests


def of_teacher(teacher: Teacher | None) -> dict[str, str]:
    """For one that is not a run, and so can be known only by opening it."""
    if teacher is None:
        return {}
    # Position tables are resampled for the teacher's size, and their last bits depend on the machine.
    weights = {name: tensor for name, tensor in teacher.model.state_dict().items() if "pos" not in name}
    return {"teacher": _digest(weights, None)}


def _digest(weights: dict[str, Tensor], meaning: object) -> str:
    return digest((weights[name] for name in sorted(weights)), ascii(meaning).encode())

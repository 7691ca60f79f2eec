"""Hashes a run's starting weights and teacher, so that a resumed run can tell if they were replaced."""

import contextlib

from torch import Tensor

from normvit.recipes.settings import Settings
from normvit.weights.files import read_weights
from normvit.weights.hashing import digest
from normvit.weights.teachers import Teacher, names_a_run
from normvit_runtime.errors import NormvitError


def of_files(settings: Settings) -> dict[str, str]:
    """Hash a run's starting weights and teacher, as `start` and `teacher`, where they are readable local files."""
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
    """Return the hash of a loaded teacher under the key `teacher`, or nothing if there is no teacher."""
    if teacher is None:
        return {}
    # Position tables are resampled for the teacher's size, and their last bits depend on the machine.
    weights = {name: tensor for name, tensor in teacher.model.state_dict().items() if "pos" not in name}
    return {"teacher": _digest(weights, None)}


def _digest(weights: dict[str, Tensor], extra: object) -> str:
    return digest((weights[name] for name in sorted(weights)), ascii(extra).encode())

"""What a run stores about its fitted teacher, and the table that compares the teacher with the best model."""

import math
import shlex
from pathlib import Path

from pydantic import BaseModel


class ModelSummary(BaseModel):
    """A model's validation score, size and speed."""

    architecture: str
    img_size: int
    # The precision that it was scored and timed at.
    precision: str
    parameters: int
    # For one image alone, without decoding it, on the machine that trained.
    milliseconds: float
    metric: str
    score: float
    # The number of validation images.
    count: int


class FittedTeacher(BaseModel):
    """The record of the model in a run's `teacher/`."""

    summary: ModelSummary
    # A hash of its weights.
    digest: str
    # How much it counts in the student's training, from 0 to 1.
    trust: float


def verdict(models: dict[str, ModelSummary]) -> str | None:
    """Return a sentence if the teacher leads the best model by over twice the standard error of their difference."""
    teacher, best = models["teacher"], models["best"]
    error = math.sqrt(sum(model.score * (1 - model.score) / model.count for model in (teacher, best)))
    if teacher.score - best.score <= 2 * error:
        return None
    return (
        f"The teacher is clearly better: its {best.metric} is {teacher.score:.1%}, against {best.score:.1%}. "
        f"Ship it if {teacher.milliseconds:.1f} ms an image is fast enough."
    )


def rows(run: Path, models: dict[str, ModelSummary]) -> list[tuple[str, ...]]:
    """Return the table's header, and a row for each model by the name of its folder."""
    table: list[tuple[str, ...]] = [
        ("model", "runs as", models["best"].metric, "parameters", "ms an image", "ship it with")
    ]
    for name, model in models.items():
        words = [
            "normvit",
            "export",
            str(run / name),
            "--out",
            f"{name}.nvt",
            *["--int8"] * (model.precision == "int8"),
        ]
        figures = f"{model.score:.1%}", f"{model.parameters / 1e6:.1f} M", f"{model.milliseconds:.1f}"
        table.append(
            (name, f"{model.architecture}, {model.img_size} px, {model.precision}", *figures, shlex.join(words))
        )
    return table

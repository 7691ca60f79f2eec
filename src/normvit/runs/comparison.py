"""What a run stores about its fitted teacher, and the table that compares the teacher with the best model."""

import math
import shlex
from pathlib import Path

from pydantic import BaseModel

from normvit.runs.scores import Scores

# These weigh every image alike. The other metrics are means over the classes.
_POOLED_METRICS = ("top1", "top5", "micro_f1", "exact_match")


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
    # The number of equally weighted images that would give as sure a score. Rare classes lower it for a mean by class.
    effective_count: float


class FittedTeacher(BaseModel):
    """The record of the model in a run's `teacher/`."""

    summary: ModelSummary
    # A hash of its weights.
    digest: str
    # How much it counts in the student's training, from 0 to 1.
    trust: float


def effective_count(scores: Scores, metric: str) -> float:
    """Return the number of equally weighted images that would give a score with the same variance."""
    if metric in _POOLED_METRICS:
        return scores.count
    counts = [count for row in scores.per_class.values() if (count := row["count"])]
    return min(len(counts) ** 2 / sum(1 / count for count in counts), scores.count) if counts else 0


def verdict(models: dict[str, ModelSummary]) -> str | None:
    """Return a sentence if one model leads the other by over twice the standard error of their difference."""
    teacher, best = models["teacher"], models["best"]
    # Agresti and Caffo's test adds a hit and a miss to each score, so that a perfect one is not taken for certain.
    count = best.effective_count + 2
    shares = [(model.score * (count - 2) + 1) / count for model in (teacher, best)]
    if abs(shares[0] - shares[1]) <= 2 * math.sqrt(sum(share * (1 - share) / count for share in shares)):
        return None
    if best.score > teacher.score:
        return f"Ship best: its {best.metric} is {best.score:.1%}, and the teacher's only {teacher.score:.1%}."
    return (
        f"The teacher is clearly better: its {best.metric} is {teacher.score:.1%}, against {best.score:.1%}. "
        f"Ship it if about {teacher.milliseconds:.0f} ms an image is fast enough."
    )


def rows(run: Path, models: dict[str, ModelSummary]) -> list[tuple[str, ...]]:
    """Return the table's header, and a row for each model by the name of its folder."""
    score = f"{models['best'].metric} on {models['best'].count:,}"
    table: list[tuple[str, ...]] = [("model", "runs as", score, "parameters", "ms an image", "ship it with")]
    for name, model in models.items():
        words = ["normvit", "export", str(run / name), "--out", f"{run.resolve().name}-{name}.nvt"]
        words += ["--int8"] * (model.precision == "int8")
        figures = f"{model.score:.1%}", f"{model.parameters / 1e6:.1f} M", f"{model.milliseconds:.1f}"
        table.append(
            (name, f"{model.architecture}, {model.img_size} px, {model.precision}", *figures, shlex.join(words))
        )
    return table

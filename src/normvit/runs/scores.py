"""A model's scores on a set of images."""

from dataclasses import dataclass, field
from typing import Any

from normvit_runtime.errors import NormvitError


@dataclass(frozen=True)
class Scores:
    """Overall and per-class metrics, with the numbers of images that were scored and skipped as unreadable."""

    figures: dict[str, float]
    # For each class, its number of examples and then its metrics. A metric that is undefined is None.
    per_class: dict[str, dict[str, float | None]] = field(default_factory=dict)
    count: int = 0
    skipped: int = 0

    @property
    def class_columns(self) -> list[str]:
        return list(next(iter(self.per_class.values()), ()))

    def figure(self, name: str) -> float:
        """Return the overall metric of this name, or raise if the labels could not give it."""
        if name not in self.figures:
            raise NormvitError(
                f"The validation images give no {name}, as they lack the labels that it needs. Add some, or train "
                f"with another --metric: {', '.join(self.figures)}."
            )
        return self.figures[name]

    def as_dict(self) -> dict[str, Any]:
        return {"count": self.count, "skipped": self.skipped, **self.figures, "per_class": self.per_class}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Scores":
        figures = {name: value for name, value in values.items() if isinstance(value, float)}
        return cls(figures, values["per_class"], values["count"], values["skipped"])


@dataclass(frozen=True)
class BestScores:
    """The validation scores of a run's best model. `weights` is "live", or "ema" for the moving average."""

    epoch: int
    weights: str
    scores: Scores

    def as_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "weights": self.weights} | self.scores.as_dict()

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "BestScores":
        return cls(values["epoch"], values["weights"], Scores.from_dict(values))

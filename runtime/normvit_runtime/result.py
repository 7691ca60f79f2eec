"""One image's line of `predict`."""

from dataclasses import dataclass, field
from typing import Any

from normvit_runtime.tasks.prediction import Prediction


@dataclass(frozen=True)
class Result:
    """An image has a prediction, or else the reason why it could not be read. One in memory has no path."""

    path: str | None
    prediction: Prediction | None = None
    error: str | None = None
    # Where its "overlay", and each of its prediction's images, was written.
    files: dict[str, str] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        """Where a file holds an array that is here too, its path has the array's key and "_path"."""
        found = self._found()
        return found | {f"{name}_path" if name in found else name: file for name, file in self.files.items()}

    def as_json(self) -> dict[str, Any]:
        """With each file's path in place of its array."""
        return self._found() | self.files

    def summary(self) -> str:
        return self.prediction.summary() if self.prediction else "unreadable"

    def _found(self) -> dict[str, Any]:
        return {"path": self.path} | (self.prediction.as_dict() if self.prediction else {"error": self.error})

"""What `predict` gives for one image or video frame."""

from dataclasses import dataclass, field
from typing import Any

from normvit_runtime.tasks.prediction import Prediction
from normvit_runtime.video import Frame


@dataclass(frozen=True)
class Result:
    """An image's prediction, or the reason why it could not be read. An image in memory has no path."""

    path: str | None
    prediction: Prediction | None = None
    error: str | None = None
    # The paths of the files written for it, by kind: "overlay" or "mask".
    files: dict[str, str] = field(default_factory=dict)
    frame: Frame | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the dict that `predict` gives. A mask's array is under "mask", and its file under "mask_path"."""
        fields = self._fields()
        return fields | {f"{name}_path" if name in fields else name: file for name, file in self.files.items()}

    def as_json(self) -> dict[str, Any]:
        """Return the dict that --json prints, with a mask's path in place of its array."""
        return self._fields() | self.files

    def summary(self) -> str:
        """Return the line that is printed without --json."""
        where = f"{self.path} at {self.frame.time:.3f} s" if self.frame else self.path
        return f"{where}  {self.prediction.summary() if self.prediction else 'unreadable'}"

    def position(self) -> dict[str, Any]:
        """Return a video frame's number, from 0, and its time in seconds. An image has neither."""
        return {"frame": self.frame.number, "time": round(self.frame.time, 6)} if self.frame else {}

    def _fields(self) -> dict[str, Any]:
        answer = self.prediction.as_dict() if self.prediction else {"error": self.error}
        return {"path": self.path} | self.position() | answer

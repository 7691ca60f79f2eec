"""A run's config.json: the settings that the user gave, the resolved settings, and the model's card."""

from typing import Any

from pydantic import BaseModel

from normvit import __version__
from normvit.recipes.settings import Settings
from normvit.runs.comparison import FittedTeacher, ModelSummary
from normvit_runtime.card import Card
from normvit_runtime.migration import FORMAT_VERSION


class RunConfig(BaseModel):
    format_version: int = FORMAT_VERSION
    normvit_version: str = __version__
    # Where the data was when the run began.
    data: str
    recipe: str | None = None
    # The settings that the user or the recipe named.
    requested: dict[str, Any]
    # A setting that an older run lacks takes its default, so a new setting's default must keep the old behaviour.
    settings: Settings
    card: Card
    # Where the starting weights came from, as `Start.name` gives it.
    start: str
    # Hashes of the teacher and of the starting weights, to notice on resuming that one was replaced.
    digests: dict[str, str] = {}
    # The absolute paths of the runs that gave the starting weights or the teacher.
    earlier_runs: list[str] = []
    # Training files that are not used, since the val or test split holds copies of them.
    left_out: list[str] = []
    manifest_sha256: str | None = None
    # A hash of the bytes of the unlabelled images that are used.
    unlabelled_sha256: str | None = None
    # Set once a fitted teacher is saved, and `best` once such a run has finished.
    teacher: FittedTeacher | None = None
    best: ModelSummary | None = None
    finished: bool = False
    # Of the rows in metrics.jsonl when the run finished.
    metrics_sha256: str | None = None
    # The best model's scores on the test split, if they were computed at the end of training.
    test: dict[str, Any] | None = None

    @property
    def models(self) -> dict[str, ModelSummary]:
        """The summaries of a finished run's teacher and best model, by their folders. Empty without a teacher."""
        return {"teacher": self.teacher.summary, "best": self.best} if self.teacher and self.best else {}

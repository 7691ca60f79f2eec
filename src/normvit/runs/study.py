"""A study's results file, which holds all that is needed to continue the study on another machine."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from normvit.recipes.settings import MACHINE, validated
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import read_json

# The settings that may differ between machines. The precision may too, but stays as it was unless it is given.
UNSTORED = MACHINE - {"precision"}


class StudyRun(BaseModel, extra="allow"):
    """One variant trained with one seed."""

    variant: str
    seed: int
    # The last epoch's. None if the run diverged.
    score: float | None
    # None if the run was resumed, as only a part of it was timed.
    cpu_seconds: float | None
    cpu: str
    precision: str
    # Each epoch's number, training loss and validation score.
    curve: list[dict[str, int | float | None]]


class StudyRecord(BaseModel, extra="allow"):
    """An ablation study's shared settings, data hash and finished runs. Other keys are computed, or user's notes."""

    study: str
    metric: str = ""
    # The settings that all variants share. One that is left out has the default in `Settings`.
    settings: dict[str, Any] = {}
    # Of the images' names, labels and contents.
    data_sha256: str = ""
    runs: list[StudyRun] = []

    def has_run(self, variant: str, seed: int) -> bool:
        return any((run.variant, run.seed) == (variant, seed) for run in self.runs)

    def recipe(self) -> dict[str, Any]:
        """Return the study's shared settings as arguments for `train`, so that none depends on the machine or model."""
        settings = validated(self.settings)
        # `train` refuses two lengths of the same thing, and a share to hold out where the data has its own split.
        unused = {
            "epochs": settings.steps is not None,
            "warmup_epochs": settings.warmup_steps is not None,
            "val_fraction": "val_fraction" not in self.settings,
        }
        return settings.model_dump(exclude={*UNSTORED, *filter(unused.get, unused)})


def read_record(path: Path, study: str) -> StudyRecord:
    """Read an ablation study's settings and finished runs from `path`, or return an empty record if it is absent."""
    try:
        record = StudyRecord.model_validate(read_json(path) if path.exists() else {"study": study})
    except ValidationError:
        raise NormvitError(f"{path} is not a study's results file. Move it away, or give another --results.") from None
    if record.study != study:
        raise NormvitError(f"{path} holds the study {record.study}, not {study}. Give another --out or --results.")
    return record

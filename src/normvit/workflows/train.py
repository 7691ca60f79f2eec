"""Trains a model, or resumes the run that is already in the folder."""

import contextlib
import os
from typing import Any

from normvit.data.labels.dataset import DataSet
from normvit.data.opening.layouts import require_no_faults
from normvit.engine.launch import launch
from normvit.engine.world import was_launched
from normvit.planning.opening import inspect_for, read_options_from
from normvit.recipes.request import Request, gather
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.tasks import kind_for
from normvit.workflows.execution import execute
from normvit.workflows.retrying import retrying_smaller, suggesting_init
from normvit_runtime.errors import NormvitError

Location = str | os.PathLike[str]


def train(
    data: Location,
    out: Location | None = None,
    *,
    recipe: str | None = None,
    config: Location | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model on labelled images. The same call again resumes the run.

    Args:
        data: The data set. The task is inferred from its layout.
        out: The run folder to write.
        recipe: The name of a paper's recipe.
        config: A TOML file of settings, which override the recipe's.
        dry_run: Write nothing, and return the resolved settings.
        **settings: Any flag of `normvit train --help`, with underscores. They override `config`.

    Returns:
        `run`, and the best model's `epoch` and validation metrics. If the data has a test split and no validation
        split, `test` holds that model's metrics on the test images. If a teacher was fitted, `models` holds the
        score, size and speed of `teacher` and of `best`.
    """
    request, run = gather(recipe, config, settings), None if out is None else RunFolder(out)
    asked, options = request.settings, {"recipe": recipe, "config": config, **settings}
    if asked.devices > 1 and run and not (was_launched() or dry_run):
        return retrying_smaller(run, lambda: launch(asked.devices, train, data=data, out=out, **options))
    with suggesting_init("train", [data], run, options):
        return execute(request, lambda existing: _open(data, request, existing), run, dry_run)


def _open(data: Location, request: Request, existing: RunConfig | None) -> DataSet:
    """Open the data. For a run that resumes, use its stored read options and, if the data allows it, its task."""
    task = request.settings.task
    options = read_options_from(request.values, existing.card.read_options if existing else None)
    # Naming a task can change how labels are read, so the run's own task is only the second try.
    for attempt in (None, existing.card.task) if existing and not task else ():
        with contextlib.suppress(NormvitError):
            dataset = require_no_faults(inspect_for(data, attempt, options))
            if existing and kind_for(dataset).name == existing.card.task:
                return dataset
    return require_no_faults(inspect_for(data, task, options))

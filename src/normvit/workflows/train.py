"""Trains a model, or resumes the run that is already in the folder."""

import os
from typing import Any

from normvit.data.labels.dataset import DataSet
from normvit.data.opening.layouts import fit_for_use
from normvit.engine.launch import launch
from normvit.engine.world import was_launched
from normvit.planning.execution import execute
from normvit.planning.memory import retrying_smaller
from normvit.planning.opening import inspect_for, read_options_from
from normvit.recipes.request import Request, gather
from normvit.runs.folder import RunFolder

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
        data: The data set. Its layout tells the task.
        out: The run folder to write.
        recipe: The name of a paper's recipe.
        config: A TOML file of settings, which override the recipe's.
        dry_run: Write nothing, and return the resolved settings.
        **settings: Any flag of `normvit train --help`, with underscores. They override `config`.

    Returns:
        `run`, and the best model's `epoch` and validation figures.
    """
    request = gather(recipe, config, settings)
    asked = request.settings
    if asked.devices > 1 and out is not None and not (was_launched() or dry_run):
        options = {"data": data, "out": out, "recipe": recipe, "config": config}
        return retrying_smaller(RunFolder(out), lambda: launch(asked.devices, train, **options, **settings))
    run = None if out is None else RunFolder(out)
    return execute(request, lambda: _open(data, request, run), run, dry_run)


def _open(data: Location, request: Request, run: RunFolder | None) -> DataSet:
    """A run that resumes reads its data as it did before."""
    existing = run.existing_config() if run and run.config.exists() else None
    stored, task = existing.card.read_options if existing else None, request.settings.task
    return fit_for_use(inspect_for(data, task, read_options_from(request.values, stored)))

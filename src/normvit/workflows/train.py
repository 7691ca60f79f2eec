"""Trains a model, or resumes the run that is already in the folder."""

import os
from typing import Any

from normvit.data.layouts import open_dataset
from normvit.engine.launch import launch
from normvit.engine.world import was_launched
from normvit.planning.execution import execute
from normvit.recipes.request import gather
from normvit.runs.folder import RunFolder
from normvit.tasks import kind_named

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
        return launch(asked.devices, train, data=data, out=out, recipe=recipe, config=config, **settings)
    labels = kind_named(asked.task).labels if asked.task else None
    run = None if out is None else RunFolder(out)
    return execute(request, lambda: open_dataset(data, asked.ignore_index, labels=labels), run, dry_run)

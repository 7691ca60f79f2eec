"""Pretrains a model on unlabelled images, or resumes the run that is already in the folder."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.opening.layouts import open_dataset
from normvit.data.opening.unlabelled import open_unlabelled
from normvit.engine.launch import launch
from normvit.engine.world import was_launched
from normvit.planning import splits
from normvit.planning.opening import GROUP_OPTIONS, OPTIONS
from normvit.recipes.request import gather
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.serving.loading import load_run
from normvit.serving.probe import probe_top1
from normvit.tasks import kind_for
from normvit.tasks.pretraining import Unlabelled
from normvit.workflows.execution import execute
from normvit.workflows.retrying import retrying_smaller, suggesting_init
from normvit.workflows.teacher_outputs import with_teacher_outputs
from normvit_runtime.console import is_first_rank, say
from normvit_runtime.errors import NormvitError

Location = str | os.PathLike[str]


def pretrain(
    images: Location | Iterable[Location],
    out: Location | None = None,
    *,
    probe: Location | None = None,
    recipe: str | None = None,
    config: Location | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model to reproduce a teacher's features, with no labels. The same call again resumes the run.

    Args:
        images: A folder, archive or glob of images, or several. Any labels in them are not used.
        out: The run folder to write, which `train` takes as `init`.
        probe: Labelled images for a classifier. A linear one is fitted on the result's features, and scored.
        recipe: As for `train`.
        config: As for `train`.
        dry_run: Write nothing, and return the resolved settings.
        **settings: As for `train`; `model` and `teacher` above all.

    Returns:
        `run`, and the best model's `epoch`, `held_out_loss` and `similarity` to the teacher. A probe adds
        `probe_top1`, and `probe_count`, the number of images that it was scored on.
    """
    places = [images] if isinstance(images, str | os.PathLike) else list(images)
    request = gather(recipe, config, settings)
    if request.settings.task is not None:
        raise NormvitError("pretrain uses no labels, so it has no --task. Leave it out.")
    if unused := [name for name in OPTIONS + GROUP_OPTIONS if request.values.get(name) is not None]:
        raise NormvitError(f"pretrain uses no labels, so it has no --{unused[0].replace('_', '-')}. Leave it out.")
    asked, run = request.settings, None if out is None else RunFolder(out)
    options = {"probe": probe, "recipe": recipe, "config": config, **settings}
    if asked.devices > 1 and run and not (was_launched() or dry_run):
        return retrying_smaller(run, lambda: launch(asked.devices, pretrain, images=places, out=out, **options))
    # Opened first, so that a mistake in it shows before the training.
    labelled = None if probe is None else _open_probe(probe, asked.seed)
    with suggesting_init("pretrain", places, run, options):
        result = execute(request, lambda existing: _open(places, existing), run, dry_run, with_teacher_outputs)
    if labelled is None or run is None or dry_run or not is_first_rank():
        return result
    say(f"probing with {len(labelled.train):,} labelled images")
    top1 = probe_top1(load_run(run.path, device=asked.device), labelled.train, labelled.val, labelled.classes)
    return result | {"probe_top1": top1, "probe_count": len(labelled.val)}


def _open_probe(probe: Location, seed: int) -> splits.TrainingData:
    """Open the probe's labelled images. The probe selects nothing by its score, so a test split may serve as val."""
    dataset = open_dataset(probe, labels=Split)
    if dataset.splits.keys() == {"train", "test"}:
        dataset = dataclasses.replace(dataset, splits={"train": dataset.splits["train"], "val": dataset.splits["test"]})
    return splits.for_training(kind_for(dataset), dataset, None, seed)


def _open(places: list[Location], existing: RunConfig | None) -> DataSet:
    """Open the images as one unlabelled data set. A run that resumes decodes them as it did before."""
    found = open_unlabelled(places)
    if len(found) < 4:
        raise NormvitError(f"There are {len(found)} images. Pretraining needs 4 to run, and thousands to be of use.")
    decoding = existing.card.decoding if existing else found.decoding
    numbered = Unlabelled(found.source, found.files, np.arange(len(found)), decoding=decoding)
    root = Path(os.path.commonpath([os.path.abspath(os.path.expanduser(place)) for place in places]))
    return DataSet("unlabelled images", root, [], {"all": numbered})

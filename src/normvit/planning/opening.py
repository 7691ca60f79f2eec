"""Opens data for a new run, or as a run's own was read. It needs no torch."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from normvit.data.dataset import DataSet, Split, fingerprint
from normvit.data.layouts import inspect_dataset
from normvit.data.query import AmbiguousLabels, WrongLabels
from normvit.data.reading import Reading
from normvit.errors import NormvitError
from normvit.tasks import TASKS, kind_named

Location = str | os.PathLike[str]

# The settings and flags that say how to read data.
OPTIONS = ("format", "path_column", "label_column", "encoding", "ignore_index")
GROUP_OPTIONS = ("group_column", "group_pattern", "group_similar")


def reading_from(given: Mapping[str, Any], stored: Reading | None = None) -> Reading:
    return (stored or Reading()).updated(**{name: given.get(name) for name in OPTIONS + GROUP_OPTIONS})


def inspect_for(data: Location, task: str | None, reading: Reading, subject: str = "This run is") -> DataSet:
    """As `inspect_dataset`, with messages that name tasks. `subject` starts the one for data of another task."""
    try:
        return inspect_dataset(data, labels=kind_named(task).labels if task else None, reading=reading)
    except AmbiguousLabels as error:
        lines = [f"  --task {_task_of(labels)}: {evidence}" for evidence, labels in error.choices]
        raise NormvitError("\n".join([f"{error.root} can be read in {len(lines)} ways. Choose one:", *lines])) from None
    except WrongLabels as error:
        raise NormvitError(f"{subject} for {task}, but {error.root} holds data for {_task_of(error.found)}.") from None


def inspect_as_trained(
    data: Location, task: str, stored: Reading, classes: list[str], held_from: str | None, given: Mapping[str, Any]
) -> DataSet:
    """Data for a trained model, whose pixels and mask values are always read as in training.

    The run's format and columns may be those of other data, so they are dropped if they do not fit.
    `held_from` is the fingerprint of the images that the run held its validation images out of.
    """
    own = reading_from(given, stored)
    plain = reading_from(given, Reading(ignore_index=stored.ignore_index, decoding=stored.decoding, masks=stored.masks))
    plain = dataclasses.replace(plain, group_pattern=own.group_pattern, group_similar=own.group_similar)
    first = None
    with contextlib.suppress(NormvitError):
        first = inspect_for(data, task, own) if own != plain else None
    if first and not first.faults and not stored.legacy:
        return first
    if first and not first.faults:
        is_own = held_from in map(fingerprint, first.splits.values()) if held_from else {*classes} <= {*first.classes}
        if is_own:
            return first
    try:
        return inspect_for(data, task, plain, "This model is")
    except NormvitError:
        if first is None:
            raise
        return first


def _task_of(labels: type[Split]) -> str:
    return next((kind.name for kind in TASKS if kind.labels is labels), labels.kind)

"""Opens a data set with the read options of a command or of a trained model. Imports no torch."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from normvit.data.discovery.scan import AmbiguousLabels, WrongLabels
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.opening.layouts import inspect_dataset
from normvit.tasks import TASKS, kind_named
from normvit_runtime.card import Card
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import ReadOptions

Location = str | os.PathLike[str]

# The settings and flags that say how to read data.
OPTIONS = ("format", "path_column", "label_column", "encoding", "ignore_index")
GROUP_OPTIONS = ("group_column", "group_pattern", "group_similar")


def read_options_from(given: Mapping[str, Any], stored: ReadOptions | None = None) -> ReadOptions:
    """Return the `stored` read options, overridden by those among the settings `given`."""
    return (stored or ReadOptions()).updated(**{name: given.get(name) for name in OPTIONS + GROUP_OPTIONS})


def inspect_for(data: Location, task: str | None, read_options: ReadOptions, subject: str = "This run is") -> DataSet:
    """Read a data set for `task`, or any task if None. `subject` begins the error for data of another task."""
    try:
        return inspect_dataset(data, labels=kind_named(task).labels if task else None, read_options=read_options)
    except AmbiguousLabels as error:
        lines = [f"  --task {_task_of(labels)}: {evidence}" for evidence, labels in error.choices]
        raise NormvitError("\n".join([f"{error.root} can be read in {len(lines)} ways. Choose one:", *lines])) from None
    except WrongLabels as error:
        raise NormvitError(f"{subject} for {task}, but {error.root} holds data for {_task_of(error.found)}.") from None


def inspect_as_trained(data: Location, card: Card, given: Mapping[str, Any]) -> DataSet:
    """Read data for a trained model, with pixels and mask values interpreted as in training.

    The run's format, columns and encoding are tried first. They may belong to other data, so they are dropped if they
    do not fit. Options in `given` always apply.
    """
    stored = card.read_options
    general = dataclasses.replace(
        stored, format=None, path_column=None, label_column=None, encoding=None, group_column=None
    )
    own, general = read_options_from(given, stored), read_options_from(given, general)
    as_stored = None
    with contextlib.suppress(NormvitError):
        as_stored = inspect_for(data, card.task, own) if own != general else None
    is_same_encoding = own.encoding == general.encoding
    # The run's code page may also decode a UTF-8 file, into garbled class names.
    if as_stored and not as_stored.faults and (is_same_encoding or {*as_stored.classes} <= {*card.classes}):
        return as_stored
    try:
        return inspect_for(data, card.task, general, "This model is")
    except NormvitError:
        if as_stored is None:
            raise
        return as_stored


def _task_of(labels: type[Split]) -> str:
    return next((kind.name for kind in TASKS if kind.labels is labels), labels.kind)

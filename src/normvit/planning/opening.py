"""Opens data for a new run, or as a run's own was read. It needs no torch."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from normvit.data.discovery.scan import AmbiguousLabels, CodePageNeeded, WrongLabels
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.opening.layouts import inspect_dataset
from normvit.data.splits.holdout import fingerprint
from normvit.tasks import TASKS, kind_named
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import ReadOptions

Location = str | os.PathLike[str]

# The settings and flags that say how to read data.
OPTIONS = ("format", "path_column", "label_column", "encoding", "ignore_index")
GROUP_OPTIONS = ("group_column", "group_pattern", "group_similar")
# All that a run without a stored reading can have been read in, in the order in which they were preferred.
_EARLIER_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp932", "gbk", "cp949", "cp1253", "cp1254", "mac_roman")


def read_options_from(given: Mapping[str, Any], stored: ReadOptions | None = None) -> ReadOptions:
    return (stored or ReadOptions()).updated(**{name: given.get(name) for name in OPTIONS + GROUP_OPTIONS})


def inspect_for(data: Location, task: str | None, read_options: ReadOptions, subject: str = "This run is") -> DataSet:
    """As `inspect_dataset`, with messages that name tasks. `subject` starts the one for data of another task."""
    try:
        return inspect_dataset(data, labels=kind_named(task).labels if task else None, read_options=read_options)
    except CodePageNeeded:
        return _in_earlier_code_page(data, task, read_options, subject)
    except AmbiguousLabels as error:
        lines = [f"  --task {_task_of(labels)}: {evidence}" for evidence, labels in error.choices]
        raise NormvitError("\n".join([f"{error.root} can be read in {len(lines)} ways. Choose one:", *lines])) from None
    except WrongLabels as error:
        raise NormvitError(f"{subject} for {task}, but {error.root} holds data for {_task_of(error.found)}.") from None


def _in_earlier_code_page(data: Location, task: str | None, read_options: ReadOptions, subject: str) -> DataSet:
    """Such a run's class names are those of the first code page that found its images, even if they are garbled."""
    found, errors = list[tuple[int, DataSet]](), []
    for encoding in _EARLIER_CODE_PAGES:
        try:
            dataset = inspect_for(data, task, read_options.updated(encoding=encoding), subject)
        except NormvitError as error:
            errors.append(error)
            continue
        named = ((split, file) for split in dataset.splits.values() for file in split.files if not file.isascii())
        if not (missing := sum(not split.source.is_file(file) for split, file in named)):
            return dataset
        found.append((missing, dataset))
    if not found:
        raise errors[0]
    return min(found, key=lambda one: one[0])[1]


def inspect_as_trained(
    data: Location, task: str, stored: ReadOptions, classes: list[str], held_from: str | None, given: Mapping[str, Any]
) -> DataSet:
    """Data for a trained model, whose pixels and mask values are always read as in training.

    The run's format and columns may be those of other data, so they are dropped if they do not fit.
    `held_from` is the fingerprint of the images that the run held its validation images out of.
    """
    own = read_options_from(given, stored)
    plain = read_options_from(
        given, ReadOptions(ignore_index=stored.ignore_index, decoding=stored.decoding, masks=stored.masks)
    )
    plain = dataclasses.replace(plain, group_pattern=own.group_pattern, group_similar=own.group_similar)
    first = None
    with contextlib.suppress(NormvitError):
        first = inspect_for(data, task, own) if own != plain else None
    if first and not first.faults and not stored.legacy:
        # The run's code page may fit UTF-8 too, and garble it.
        if own.encoding == plain.encoding or {*first.classes} <= {*classes}:
            return first
    elif first and not first.faults:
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

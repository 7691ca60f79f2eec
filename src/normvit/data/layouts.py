"""Opens a data set in whichever format explains its files."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from normvit.console import warn
from normvit.data import masks
from normvit.data.dataset import DataSet, Split
from normvit.data.files import Names
from normvit.data.formats import FORMATS, Query, label_table
from normvit.data.formats.class_folders import wrapped_in
from normvit.data.inputs import expand
from normvit.data.reading import Reading
from normvit.data.sources import LooseFiles
from normvit.errors import NormvitError

_FAULTS_SHOWN = 5


def open_dataset(
    data: str | os.PathLike[str], ignore_index: int | None = None, *, labels: type[Split] | None = None
) -> DataSet:
    """A data set that is fit to use. Its notes are shown, and a fault in its labels is an error."""
    dataset = inspect_dataset(data, ignore_index, labels=labels)
    if faults := dataset.faults:
        rest = [f"and {len(faults) - _FAULTS_SHOWN:,} more; `normvit check` lists them."] * (
            len(faults) > _FAULTS_SHOWN
        )
        raise NormvitError("\n".join(faults[:_FAULTS_SHOWN] + rest))
    for note in dataset.notes:
        warn(note)
    return dataset


def inspect_dataset(
    data: str | os.PathLike[str], ignore_index: int | None = None, *, labels: type[Split] | None = None
) -> DataSet:
    path, reading = Path(data).expanduser(), Reading(ignore_index=ignore_index)
    if ignore_index is not None and not 0 <= ignore_index < masks.VALUES:
        raise NormvitError(f"--ignore-index must be a mask value from 0 to {masks.VALUES - 1}.")
    if not os.path.exists(path):
        raise NormvitError(f"{path} does not exist. Give the folder that holds your images.")
    if path.is_dir():
        return _read(Query(LooseFiles(path), reading, labels))
    if path.suffix.lower() == ".json":
        root = path.absolute().parents[path.resolve().parent.name.lower().startswith("annot")]
        return _read(Query(LooseFiles(root), reading, labels, str(path.absolute().relative_to(root))))
    if path.suffix.lower() in label_table.SUFFIXES:
        return _read(Query(LooseFiles(path.parent), reading, labels, path.name))
    raise NormvitError(f"{path} is not a folder, a CSV table or COCO JSON. Unpack an archive; save a workbook as CSV.")


def _read(query: Query) -> DataSet:
    # Any folder of folders looks like class folders, so that format is asked last.
    for format in sorted(FORMATS, key=lambda format: format.name == "folders"):
        for match in format.matches(query):
            if query.labels not in (None, match.labels):
                raise NormvitError(f"{query.source.root} holds {match.labels.kind}, not {query.labels.kind}.")
            return match.read()
    return _read(query._replace(source=LooseFiles(wrapped_in(query.source.root))))


def open_unlabelled(paths: Iterable[str | os.PathLike[str]]) -> Split:
    """Every image under the paths, each once and with the target 0. `files` are absolute.

    Args:
        paths: Folders, image files or globs.
    """
    names = Names(dict.fromkeys(os.path.abspath(file) for file in expand(list(paths))))
    return Split(LooseFiles("/"), names, np.zeros(len(names), np.int32))

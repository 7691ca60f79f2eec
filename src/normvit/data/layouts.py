"""Tells a data set's layout, and so its task."""

import os
from pathlib import Path

from normvit.console import warn
from normvit.data import coco, labelled, mask_folders, masks
from normvit.data.dataset import SPLIT_NAMES, DataSet
from normvit.data.files import is_image, listing
from normvit.data.folders import read_class_folders
from normvit.data.tables import NotALabelTable
from normvit.errors import NormvitError

_FAULTS_SHOWN = 5


def open_dataset(data: str | os.PathLike[str], ignore_index: int | None = None) -> DataSet:
    """A data set that is fit to use. Its notes are shown, and a fault in its labels is an error."""
    dataset = inspect_dataset(data, ignore_index)
    if faults := dataset.faults:
        rest = [f"and {len(faults) - _FAULTS_SHOWN:,} more; `normvit check` lists them."] * (
            len(faults) > _FAULTS_SHOWN
        )
        raise NormvitError("\n".join(faults[:_FAULTS_SHOWN] + rest))
    for note in dataset.notes:
        warn(note)
    return dataset


def inspect_dataset(data: str | os.PathLike[str], ignore_index: int | None = None) -> DataSet:
    path = Path(data).expanduser()
    if ignore_index is not None and not 0 <= ignore_index < masks.VALUES:
        raise NormvitError(f"--ignore-index must be a mask value from 0 to {masks.VALUES - 1}.")
    if not os.path.exists(path):
        raise NormvitError(f"{path} does not exist. Give the folder that holds your images.")
    if path.is_dir():
        return _read_folder(path, ignore_index)
    if path.suffix.lower() == ".json":
        in_own_folder = path.resolve().parent.name.lower().startswith("annot")
        return coco.read_coco(path.absolute().parents[in_own_folder], [path.absolute()])
    if path.suffix.lower() in labelled.SUFFIXES:
        notes: list[str] = []
        return labelled.read_tables(path.parent, [labelled.open_table(path, path.parent, notes)], notes)
    raise NormvitError(f"{path} is not a folder, a CSV table or COCO JSON. Unpack an archive; save a workbook as CSV.")


def _read_folder(root: Path, ignore_index: int | None, depth: int = 0) -> DataSet:
    if jsons := coco.candidates(root):
        return coco.read_coco(root, jsons)
    if places := mask_folders.find_places(root):
        return mask_folders.read_mask_folders(root, places, ignore_index)
    notes: list[str] = []
    tables, others = [], []
    for file in labelled.candidates(root):
        try:
            tables.append(labelled.open_table(file, root, notes))
        except NotALabelTable as error:
            others.append(error)
    if tables:
        return labelled.read_tables(root, tables, notes + [f"left out: {error}" for error in others])
    if not others and depth < 3 and (inner := _wrapped_in(root)):
        return _read_folder(inner, ignore_index, depth + 1)
    try:
        dataset = read_class_folders(root)
    except NormvitError:
        if not others:
            raise
        raise others[0] from None
    if others and len(dataset.classes) < 2:
        raise others[0]
    dataset.notes.extend(f"the folders give the labels, not this file: {error}" for error in others)
    return dataset


def _wrapped_in(root: Path) -> Path | None:
    """Unpacking an archive often leaves the data inside one more folder."""
    folders, files = listing(root)
    if len(folders) != 1 or folders[0].lower() in SPLIT_NAMES or any(map(is_image, files)):
        return None
    inner_folders, inner_files = listing(root / folders[0])
    return root / folders[0] if inner_folders and not any(map(is_image, inner_files)) else None

"""Tells a data set's layout, and so its task."""

import os
from pathlib import Path

from normvit.data.dataset import SPLIT_NAMES, DataSet
from normvit.data.files import is_image, listing
from normvit.data.folders import read_class_folders
from normvit.errors import NormvitError


def open_dataset(data: str | os.PathLike[str]) -> DataSet:
    root = Path(data).expanduser()
    if not os.path.exists(root):
        raise NormvitError(f"{root} does not exist. Give the folder that holds your images.")
    if not root.is_dir():
        raise NormvitError(f"{root} is a file. Give the folder that holds your images; unpack an archive first.")
    return read_class_folders(_unwrapped(root))


def _unwrapped(root: Path) -> Path:
    """Unpacking an archive often leaves the data inside one more folder."""
    folders, files = listing(root)
    if len(folders) != 1 or folders[0].lower() in SPLIT_NAMES or any(map(is_image, files)):
        return root
    inner_folders, inner_files = listing(root / folders[0])
    return root / folders[0] if inner_folders and not any(map(is_image, inner_files)) else root

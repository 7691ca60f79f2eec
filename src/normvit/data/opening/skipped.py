"""Names the folders that listings leave out, in case the user's images are in them."""

from collections.abc import Iterable

from normvit.data.discovery.inventory import Inventory
from normvit.data.labels.dataset import DataSet
from normvit.data.sources import ImageSource
from normvit.data.sources.names import join
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import is_image, is_system_file


def skipped_folders(dataset: DataSet, inventory: Inventory, parents: Iterable[str]) -> list[str]:
    """Return notes that name the subfolders of `parents` that are normvit's own output, or hidden and hold images."""
    source, ours, hidden = inventory.source, [], []
    for parent in parents:
        for name in sorted({*source.all_folders(parent)} - {*inventory.folders[parent].folders}):
            folder = join(parent, name)
            if not is_system_file(name):
                ours.append(folder)
            elif name.startswith(".") and name != ".ipynb_checkpoints" and _has_images(source, folder):
                hidden.append(folder)
    # A label file may list images in such a folder, and then they are read.
    prefixes, splits = tuple(f"{folder}/" for folder in ours + hidden), dataset.splits.values()
    read = [name for split in splits for name in split.files if name.startswith(prefixes)] if prefixes else []
    reasons = {
        "skipped as normvit's own output, with any images that you added": ours,
        "skipped as hidden, since the name starts with a dot": hidden,
    }
    return [
        f"{reason}: {', '.join(map(source.path, unread))}"
        for reason, folders in reasons.items()
        if (unread := [folder for folder in folders if not any(name.startswith(f"{folder}/") for name in read)])
    ]


def _has_images(source: ImageSource, folder: str) -> bool:
    try:
        return any(map(is_image, source.listing(folder)[1]))
    except NormvitError:  # Such as another user's trash.
        return False

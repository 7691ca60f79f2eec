"""Labels each image with the name of its class folder."""

from collections.abc import Collection
from typing import NamedTuple

from normvit.data.discovery.inventory import Inventory
from normvit.data.discovery.scan import Scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.collectors import ClassCollector
from normvit.data.labels.dataset import DataSet
from normvit.data.sources.names import join
from normvit_runtime.files.listing import canonical


class ClassFolder(NamedTuple):
    """A folder whose images are all of one class and one split."""

    split: str
    folder: str
    label: str


def read(scan: Scan, found: list[ClassFolder], masks: Collection[str], notes: list[str]) -> DataSet:
    """Read the images at any depth of these folders, except for `masks`."""
    collector = ClassCollector(scan.source)
    collector.notes += notes
    for split, folder, label in found:
        for name in scan.source.images(folder):
            if name not in masks:
                collector.add(split, name, label)
    layout = "class folders" if list(collector.splits) == ["all"] else "class folders in splits"
    return with_listed_splits(collector.dataset(layout), scan)


def class_folders_in(inventory: Inventory, split: str, folder: str) -> list[ClassFolder]:
    """Return each subfolder that holds images, as a class of `split`."""
    return [ClassFolder(split, join(folder, name), canonical(name)) for name in inventory.image_folders(folder)]

"""Reads each image's class from its .cls file."""

import dataclasses

from normvit.data.discovery.class_lists import find_class_list
from normvit.data.discovery.sample_keys import images_by_label_file
from normvit.data.discovery.scan import Scan
from normvit.data.formats.tables import cells
from normvit.data.labels.collectors import ClassCollector, in_folder_order
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.split_names import splits_of
from normvit.data.sources.names import Names, join
from normvit_runtime.errors import NormvitError

MAX_LABEL_BYTES = 1 << 20


def read(scan: Scan, folders: list[str]) -> DataSet:
    """Read these shards or folders. A list of classes, if there is one, names the numbers."""
    collector, faults, used = ClassCollector(scan.source), [], Names()
    listed = find_class_list(scan, folders, collector.notes)
    names = {str(value): name for value, name in listed.by_value().items()} if listed else {}
    labels: dict[bytes, str] = {}
    for folder, split in ((folder, split) for folder, split in splits_of(folders).items() if split):
        images, unlabelled = _one_label_each(scan, folder, collector.notes), 0
        for name, content in scan.source.read_each(folder, ".cls", MAX_LABEL_BYTES):
            if content not in labels:
                text = cells.label(scan.text(join(folder, name), MAX_LABEL_BYTES, collector.notes)) or ""
                labels[content] = (text.lstrip("0") or "0") if text.isdecimal() else text
            if name not in images:
                continue
            if (label := labels[content]) == "-1" or (not label and split == "test"):
                unlabelled += 1
            elif not label or "\n" in label or (names and label.isdecimal() and label not in names):
                faults.append(f"{scan.source.path(join(folder, name))} holds {label[:40]!r}, which is not a class.")
            else:
                collector.add(split, join(folder, images[name]), names.get(label, label))
                used.append(join(folder, name))
        collector.notes += [f"{unlabelled:,} images in {scan.source.path(folder)} have no label"] * bool(unlabelled)
    if not collector.splits:
        raise NormvitError(f"No .cls file in {scan.name} labels an image of its name. {' '.join(faults[:1])}".strip())
    if listed:
        used.append(listed.file)
    dataset = collector.dataset("WebDataset", by_number=True)
    splits = {name: in_folder_order(split) for name, split in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits, faults=faults, label_files=used)


def _one_label_each(scan: Scan, folder: str, notes: list[str]) -> dict[str, str]:
    """Map .cls files to images. Of an image's several, the one that --label-column names is kept, or else KEY.cls."""
    images = images_by_label_file(scan, folder, ".cls", notes)
    if len(set(images.values())) == len(images):
        return images
    field = scan.read_options.label_column or "cls"
    if chosen := {name: image for name, image in images.items() if name.partition(".")[2] in (field, f"{field}.cls")}:
        return chosen
    raise NormvitError(
        f"The images in {scan.source.path(folder)} have several .cls files each. Choose one, as with "
        f"--label-column {min(images).partition('.')[2]}."
    )

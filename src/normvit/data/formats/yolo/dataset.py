"""Builds a YOLO data set: gives each image its split and its label file, and each class number its name."""

from collections import Counter

from normvit.data.discovery.pairing import pair
from normvit.data.discovery.scan import Scan, once_per_scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.formats.yolo.class_names import class_names
from normvit.data.formats.yolo.config import find_config
from normvit.data.formats.yolo.parse import LINE, in_pixels, parse
from normvit.data.formats.yolo.splits import listed_splits
from normvit.data.labels.boxes import OverrunLimit
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.object_collector import ObjectCollector
from normvit.data.labels.split_names import split_in, splits_of
from normvit.data.sources.names import image_stem_of, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

MAX_LABEL_BYTES = 64 << 20
_FORMAT = "A YOLO line is class, centre x, centre y, width, height"
# Read as centre and size, about half of all pairs of corners end far outside the image.
_CORNERS = OverrunLimit(0.25, 4, f"They look like corners, x1 y1 x2 y2. {_FORMAT}: convert them.")
_NOT_CENTRES = OverrunLimit(0.5, 10, f"They may start at a corner, or be divided by another size. {_FORMAT}.")


def read(scan: Scan) -> DataSet:
    """Read the images that data.yaml lists, or else all those under the root, with their label files."""
    collector, paired = ObjectCollector(scan.source), label_files(scan)
    notes, config = collector.notes, find_config(scan, collector.notes)
    splits, lists = listed_splits(scan, config, list(paired), notes) if config else ({}, [])
    texts = _label_file_of_each(scan, splits, paired, collector.faults)
    keypoint_values, rows = config.keypoint_values if config else 0, {}
    for image, text in texts.items():
        with collector.reading(text):
            rows[image] = parse(scan.text(text, MAX_LABEL_BYTES), keypoint_values, collector.changes)
    if not any(rows.values()) and not collector.faults:
        lack = "only empty label files" if texts else "no label files"
        raise NormvitError(f"The YOLO images of {scan.source.path(scan.file or '')} have {lack}. Label some objects.")
    # In YOLO an image with no label file shows nothing, if others in its split or its folder have one.
    labelled = {splits.get(image) or parent_of(image) for image in texts}
    images = [file for file in splits or scan.inventory.images() if (splits.get(file) or parent_of(file)) in labelled]
    if bare := [image for image in images if image not in texts and scan.source.is_file(image)]:
        notes.append(f"{len(bare):,} images have no label file and count as showing nothing: {some_of(bare, 3)}")
    if lost := _orphans(scan):
        notes.append(f"{len(lost):,} label files have no image file and are left out: {some_of(lost, 3)}")
    numbers = {image: {label for label, _ in own} for image, own in rows.items()}
    names, class_files = class_names(scan, config.names if config else {}, texts, numbers, collector)
    sizes = {image: collector.size(image) for image in images}
    for image, size in sizes.items():
        own = rows.get(image, [])
        if unnamed := [label for label, _ in own if label not in names[image]]:
            fault = f"class {unnamed[0]} is not among the {len(names[image])} that are named"
            collector.faults.append(f"{scan.source.path(texts[image])}: {fault}.")
        objects = [in_pixels(names[image][label], xs, size) for label, xs in own if size and not unnamed]
        collector.add(image, size, objects, splits.get(image))
    _report_unlabelled_splits(scan, splits, texts, {image for image in rows if rows[image]}, collector)
    ascending = Counter(len(xs) == 4 and xs[0] < xs[2] and xs[1] < xs[3] for own in rows.values() for _, xs in own)
    limit = _CORNERS if ascending[True] >= 9 * ascending[False] else _NOT_CENTRES
    used = [*texts.values(), *lists, *class_files, *([config.file] if config else ())]
    dataset = with_listed_splits(collector.dataset("YOLO", used, limit), scan)
    _check_readable(
        dataset, {image: {*map(names[image].get, own)} for image, own in numbers.items() if not sizes[image]}
    )
    return dataset


def _check_readable(dataset: DataSet, unreadable: dict[str, set[str | None]]) -> None:
    """Add a fault for classes that only `unreadable` training images have. Without a size, those get no boxes."""
    if unreadable and (train := dataset.splits.get("train", dataset.splits.get("all"))):
        dropped = {name for image in train.files for name in unreadable.get(image, ())}
        counts = zip(dataset.classes, train.counts(len(dataset.classes)), strict=True)
        if lost := [name for name, count in counts if name in dropped and not count]:
            dataset.faults.append(f"No training image of {some_of(lost)} can be read. Convert or restore the images.")


@once_per_scan
def label_files(scan: Scan) -> dict[str, list[str]]:
    """Return each text file that has the name of an image, with the images that it could be for."""
    fitting = pair(scan.inventory.images(), scan.inventory.ending_in(".txt"), label_key=image_stem_of)
    return {text: images for text, images in fitting.items() if images}


def _orphans(scan: Scan) -> list[str]:
    """Return the label files that lie among the paired ones, but have no image of their name."""
    folders = {*map(parent_of, paired := label_files(scan))}
    unpaired = (file for file in scan.inventory.ending_in(".txt") if file not in paired and parent_of(file) in folders)
    return [file for file in unpaired if LINE.search(scan.text_start(file))]


def _label_file_of_each(
    scan: Scan, listed: dict[str, str], paired: dict[str, list[str]], faults: list[str]
) -> dict[str, str]:
    """Map each image to its label file: by YOLO's images/ to labels/ rule if it is `listed`, or else by its name."""
    defined, texts = dict[str, str](), dict[str, str]()
    for image in listed:
        beside = f"{image.rpartition('.')[0]}.txt"
        choices = "/labels/".join(f"/{beside}".rsplit("/images/", 1))[1:], beside
        if text := next(filter(scan.source.is_file, choices), None):
            defined[image] = text
    for text, fitting in paired.items():
        wanted = [image for image in fitting if image not in defined and (image in listed or not listed)]
        if wanted and len({*map(parent_of, fitting)}) > 1:
            faults.append(f"{scan.source.path(text)} could be for {some_of(fitting, 3)}. Move it beside one.")
        for image in wanted:
            if texts.setdefault(image, text) != text:
                raise NormvitError(
                    f"{scan.source.path(image)} has two label files, {texts[image]} and {text}. Keep one."
                )
    return defined | texts


def _report_unlabelled_splits(
    scan: Scan, listed: dict[str, str], texts: dict[str, str], with_objects: set[str], collector: ObjectCollector
) -> None:
    """Add a fault if the training split has no objects, and a note for any other split that has no label files."""
    by_folder = splits_of(folder for folder, contents in scan.inventory.folders.items() if contents.image_count)
    members: dict[str | None, list[str]] = {}
    for file in listed or scan.inventory.images():
        members.setdefault(listed[file] if listed else by_folder[parent_of(file)], []).append(file)
    for split, files in members.items():
        if split in (None, "all") or not with_objects.isdisjoint(files):
            continue
        lack = "only empty label files" if any(file in texts for file in files) else "no label files"
        found = f"{len(files):,} images of the {split} split, such as {scan.source.path(files[0])}, have {lack}"
        # A folder that only lies beside the splits is not known to be meant for training.
        if split == "train" and (listed or any(map(split_in, files[0].split("/")[:-1]))):
            collector.faults.append(f"The {found}. Add a .txt for each, at its path with labels in place of images.")
        elif texts.keys().isdisjoint(files):
            collector.notes.append(f"the {found} and are left out")

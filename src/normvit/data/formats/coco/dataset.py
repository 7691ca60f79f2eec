"""Builds a data set from COCO files: finds the images that they name, and merges their classes by name."""

from collections import Counter

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import Scan
from normvit.data.formats.coco.parse import parse
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.object_collector import ObjectCollector
from normvit.data.labels.split_names import split_in
from normvit.data.sources.names import join, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import MAX_BYTES, parse_json


def read(scan: Scan, files: list[str]) -> DataSet:
    """Read one COCO file for each split. A class keeps the id that the training file gives it."""
    collector, by_split, ids = ObjectCollector(scan.source, lenient=True), dict[str, str](), dict[str, int]()
    for file in files:
        split = next(filter(None, map(split_in, file.rpartition(".")[0].split("/"))), "all")
        if (other := by_split.setdefault(split, file)) != file:
            raise NormvitError(
                f"{scan.source.path(other)} and {file} are both for {split}. Move one, or give one as DATA."
            )
    for split, file in by_split.items():
        path = scan.source.path(file)
        coco = parse(parse_json(scan.text(file, MAX_BYTES, collector.notes), path), path)
        if not any(image.objects for image in coco.images):
            collector.notes.append(f"{path} has no objects and is left out")
            continue
        if coco.box_format.corners:
            collector.notes.append(f"the boxes in {path} are x1, y1, x2, y2, as their mode, areas or polygons show")
        if coco.box_format.fault:
            collector.faults.append(f"The boxes in {path} {coco.box_format.fault}.")
        ids = ids | coco.class_ids if split == "train" else coco.class_ids | ids
        located = _locate_images(scan, [image.file_name for image in coco.images], file, split, collector.notes)
        for image, name in zip(coco.images, located, strict=True):
            collector.add(name, image.size, image.objects, split, image.id)
            image.objects.clear()  # The collector has packed the polygons, so their lists can be freed.
    collector.classes = dict(sorted(ids.items(), key=lambda item: item[1]))
    return collector.dataset("COCO JSON", files)


def _locate_images(scan: Scan, names: list[str], file: str, split: str, notes: list[str]) -> list[str]:
    """Return the image file for each `file_name`. Where several fit, prefer the folder that holds the most names."""
    finder, path = Finder.of(scan.inventory), scan.source.path(file)
    choices = [finder.matches(name, parent_of(file), split, anywhere=True) for name in names]
    if not any(choices):
        raise NormvitError(f"The images that {path} names are not under {scan.source.root}: {some_of(names, 3)}.")
    counts = Counter(parent_of(choice) for fitting in choices for choice in fitting)
    found, missing, home = [], [], counts.most_common(1)[0][0]
    # A missing photo must not be replaced by its depth map, or by an image of the same name in another split.
    barred = {
        folder for folder in counts if counts[folder] < counts[home] and finder.holds_other_images(folder, home, split)
    }
    # Nor by a file that another entry names with its folder, as the frames of other video clips are.
    owners = {
        c: name for name, own in zip(names, choices, strict=True) for c in own if "/" in name and c.endswith(name)
    }
    for name, candidates in zip(names, choices, strict=True):
        fitting = [c for c in candidates if (owners[c] == name if c in owners else parent_of(c) not in barred)]
        most = max((counts[parent_of(choice)] for choice in fitting), default=0)
        best = [choice for choice in fitting if counts[parent_of(choice)] == most]
        if len(best) > 1:
            raise NormvitError(
                f"{name} in {path} could be {' or '.join(best[:3])}. Put the folder in each file_name, or "
                "call the folder of photos images."
            )
        missing += [] if best else [name]
        found.append(best[0] if best else name if "/" in name else join(home, name))
    if missing:
        notes.append(f"{len(missing):,} images of {path} do not exist and will be skipped: {some_of(missing, 3)}")
    return found

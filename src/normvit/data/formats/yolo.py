"""YOLO: a text file for each image, with a line for each box or polygon, in fractions of the image."""

import re
from collections import Counter
from typing import NamedTuple

from normvit.data.discovery.class_lists import find_class_list
from normvit.data.discovery.pairing import pair
from normvit.data.discovery.scan import Match, NearMiss, Scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.formats import yolo_yaml
from normvit.data.labels.boxes import Misreading, around, number
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.object_collector import Labelled, ObjectCollector
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.split_names import split_in, splits_of
from normvit.data.sources.names import image_stem_of, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

MAX_LABEL_BYTES = 64 << 20
_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+-?[\d.,]+([eE][-+]?\d+)?){4}", re.MULTILINE)
_SNIFFED_FILES = 30
# Labelling tools let a box run a little over the edge. Past this, the numbers are not fractions.
_LARGEST = 1.5
_MEANING = "A YOLO line is class, centre x, centre y, width, height"
# Read as centre and size, about half of all pairs of corners end far outside the image.
_CORNERS = Misreading(0.25, 4, f"They look like corners, x1 y1 x2 y2. {_MEANING}: convert them.")
_NOT_CENTRES = Misreading(0.5, 10, f"They may start at a corner, or be divided by another size. {_MEANING}.")


class _Line(NamedTuple):
    label: int
    numbers: list[float]


def matches(scan: Scan) -> list[Match]:
    if scan.file and not scan.file.lower().endswith(yolo_yaml.SUFFIXES):
        return []
    folders = [folder for folder, contents in scan.inventory.folders.items() if contents.suffixes[".txt"]]
    if not any(_holds_lines(scan, folder) for folder in folders[:: -(-len(folders) // 200) or 1]):
        if scan.file:
            raise NearMiss(f"No YOLO label file lies under {scan.source.root}. Put data.yaml above images and labels.")
        return []
    fitting = pair(scan.inventory.images(), scan.inventory.ending_in(".txt"), label_key=image_stem_of)
    paired = {text: found for text, found in fitting.items() if found}
    if not paired:
        raise NearMiss(f"No YOLO label file under {scan.source.root} has the name of an image.")
    evidence = f"{len(paired):,} YOLO label files, such as {next(iter(paired))}"
    return [Match(evidence, ObjectSplit, lambda: _read(scan, paired))]


def _holds_lines(scan: Scan, folder: str) -> bool:
    prefix = f"{folder}/" if folder else ""
    names = [prefix + name for name in scan.inventory.folders[folder].others() if name.lower().endswith(".txt")]
    filled = (name for name in names if scan.source.size(name))
    return any(_LINE.search(scan.start_of(name, 400)) for name, _ in zip(filled, range(_SNIFFED_FILES), strict=False))


def _read(scan: Scan, paired: dict[str, list[str]]) -> DataSet:
    notes: list[str] = []
    config = yolo_yaml.find(scan, notes)
    listed = None if config and config.names else find_class_list(scan, {*map(parent_of, paired)}, notes)
    names = dict(zip(listed.values or range(len(listed.names)), listed.names, strict=True)) if listed else {}
    names = _distinct(config.names if config and config.names else names)
    collector = ObjectCollector(scan.source, {name: index for index, name in sorted(names.items())})
    texts = _label_files(scan, paired, collector)
    # By YOLO's custom an image with no label file shows nothing, where its neighbours have one or data.yaml lists it.
    labelled = {*map(parent_of, texts)}
    splits = config.splits if config and config.splits else None
    images = list(splits or (file for file in scan.inventory.images() if parent_of(file) in labelled))
    if splits:
        annotated = {splits[file] for file in images if file in texts}
        images = [file for file in images if splits[file] in annotated]
    if bare := [file for file in images if file not in texts]:
        notes.append(f"{len(bare):,} images have no label file and count as showing nothing: {some_of(bare, 3)}")
    seen: set[int] = set()
    filled: set[str] = set()
    could_be_corners = Counter[bool]()
    for file in images:
        size, objects = collector.size(file), []
        try:
            for line in _lines(scan, texts[file]) if file in texts and size else ():
                if names and line.label not in names:
                    raise ValueError(f"class {line.label} is not among the {len(names)} that are named")
                seen.add(line.label)
                filled.add(file)
                could_be_corners[_could_be_corners(line.numbers)] += 1
                name = names.get(line.label, str(line.label))
                objects.append(
                    _object(name, line.numbers, size or (1, 1), bool(config and config.keypoints), collector)
                )
        except ValueError as error:
            collector.faults.append(f"{scan.source.path(texts[file])}: {error}.")
        collector.add(file, size, objects, splits[file] if splits else None)
    if not names:
        collector.classes = {str(index): index for index in sorted(seen)}
        notes.append("no data.yaml or classes.txt names the classes, so they go by their numbers")
    collector.notes += notes
    used = [texts[file] for file in images if file in texts]
    used += [*(config.files if config else ()), *([listed.file] if listed else ())]
    _report_unlabelled_splits(scan, splits, texts, filled, collector)
    misreading = _CORNERS if could_be_corners[True] >= 9 * could_be_corners[False] else _NOT_CENTRES
    return with_listed_splits(collector.dataset("YOLO", used, misreading), scan)


def _could_be_corners(numbers: list[float]) -> bool:
    return len(numbers) in (4, 5) and numbers[0] < numbers[2] and numbers[1] < numbers[3]


def _report_unlabelled_splits(
    scan: Scan, listed: dict[str, str] | None, texts: dict[str, str], filled: set[str], collector: ObjectCollector
) -> None:
    """`filled` are the images whose label file has a line. Without data.yaml's splits, the folders tell."""
    by_folder = splits_of(folder for folder, contents in scan.inventory.folders.items() if contents.image_count)
    members: dict[str | None, list[str]] = {}
    for file in listed or scan.inventory.images():
        members.setdefault(listed[file] if listed else by_folder[parent_of(file)], []).append(file)
    for split, files in members.items():
        if split in (None, "all") or not filled.isdisjoint(files):
            continue
        lack = "only empty label files" if any(file in texts for file in files) else "no label files"
        found = f"{len(files):,} images of the {split} split, such as {scan.source.path(files[0])}, have {lack}"
        # A folder that only lies beside the splits is not known to be meant for training.
        if split == "train" and (listed or any(map(split_in, files[0].split("/")[:-1]))):
            collector.faults.append(f"The {found}. Add a .txt for each, at its path with labels in place of images.")
        elif texts.keys().isdisjoint(files):
            collector.notes.append(f"the {found} and are left out")


def _distinct(names: dict[int, str]) -> dict[int, str]:
    spelled = list(names.values())
    return {index: name if spelled.count(name) == 1 else f"{name} ({index})" for index, name in names.items()}


def _label_files(scan: Scan, paired: dict[str, list[str]], collector: ObjectCollector) -> dict[str, str]:
    """Each image's. As in YOLO itself, x.jpg and x.png of one folder share x.txt."""
    texts: dict[str, str] = {}
    for text, images in paired.items():
        if len({*map(parent_of, images)}) > 1:
            collector.faults.append(f"{scan.source.path(text)} could be for {some_of(images, 3)}. Move it beside one.")
        for image in images:
            if texts.setdefault(image, text) != text:
                raise NormvitError(
                    f"{scan.source.path(image)} has two label files, {texts[image]} and {text}. Move one set away."
                )
    return texts


def _lines(scan: Scan, file: str) -> list[_Line]:
    lines = []
    for at, line in enumerate(scan.text(file, MAX_LABEL_BYTES).splitlines(), 1):
        text = line.partition("#")[0].strip(" \t\xa0,;")
        cells = text.split(";") if ";" in text else text.split() if len(text.split()) > 1 else text.split(",")
        try:
            if numbers := [number(cell.strip(', "')) for cell in cells if cell.strip()]:
                if not numbers[0].is_integer() or numbers[0] < 0:
                    raise ValueError(f"{cells[0]} is no class number")
                lines.append(_Line(int(numbers[0]), numbers[1:]))
        except ValueError as error:
            raise ValueError(f"in line {at}, {error}. A line is a class number, then a box or a polygon") from None
    return lines


def _object(
    name: str, numbers: list[float], size: tuple[int, int], keypoints: bool, collector: ObjectCollector
) -> Labelled:
    if len(numbers) > 4 and (keypoints or len(numbers) == 5):
        collector.oddities[f"boxes come with {'keypoints' if keypoints else 'a score'}, which is not used"] += 1
        numbers = numbers[:4]
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError(f"a line has {len(numbers)} coordinates, which is neither a box nor a polygon")
    if max(map(abs, numbers)) > _LARGEST:
        raise ValueError(f"the coordinate {max(numbers, key=abs):g} is not from 0 to 1. Divide by the image's size")
    pixels = [value * size[i % 2] for i, value in enumerate(numbers)]
    if len(pixels) > 4:
        return Labelled(name, around([pixels]), [pixels])
    x, y, width, height = pixels
    return Labelled(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))

"""COCO JSON: finds the files, the images that they name, and one list of classes."""

import posixpath
import re
from collections import Counter

import numpy as np

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.sidecars import LABELME_SIGN
from normvit.data.formats import coco_json
from normvit.data.formats.coco_json import CocoFile
from normvit.data.labels.dataset import DataSet, Split, objects_array
from normvit.data.labels.object_collector import check_frames
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.split_names import split_in
from normvit.data.sources.names import Names, join, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import MAX_BYTES, parse_json

_OTHER_KINDS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_KEYS = (b'"images"', b'"annotations"', b'"categories"', b'"file_name"', b'"image_id"')
_SNIFFED_BYTES = 1 << 20
# A folder with more JSON files than this has one for each image.
_MOST_FILES = 50


def matches(scan: Scan) -> list[Match]:
    if scan.file:
        files = [scan.file] if scan.file.lower().endswith(".json") else []
    else:
        files = [file for file in _candidates(scan) if _looks_like_coco(scan, file)]
    return [Match(f"COCO JSON in {some_of(files)}", ObjectSplit, lambda: _read(scan, files))] if files else []


def _candidates(scan: Scan) -> list[str]:
    """JSON files in the root, and in folders of annotations and of splits."""
    found = []
    for folder, contents in scan.inventory.folders.items():
        parts = folder.split("/") if folder else []
        if len(parts) <= 2 and all(part.lower().startswith("annot") or split_in(part) for part in parts):
            names = (
                [name for name in contents.others() if name.lower().endswith(".json")]
                if contents.suffixes[".json"]
                else []
            )
            names = names if len(names) <= _MOST_FILES else [name for name in names if _named_so(name)]
            found += [join(folder, name) for name in names if not name.startswith(_OTHER_KINDS)]
    return found


def _named_so(file: str) -> bool:
    return bool(re.search(r"coco(?!_.*\d{6})|instances", posixpath.basename(file).lower()))


def _looks_like_coco(scan: Scan, file: str) -> bool:
    start = scan.start_of(file, _SNIFFED_BYTES)
    return not LABELME_SIGN.search(start) and (_named_so(file) or sum(key in start for key in _KEYS) > 1)


def _read(scan: Scan, files: list[str]) -> DataSet:
    source, names = scan.source, dict[str, str]()
    for name in files:
        split = next(filter(None, map(split_in, name.rpartition(".")[0].split("/"))), "all")
        if names.setdefault(split, name) != name:
            raise NormvitError(
                f"{source.path(names[split])} and {name} are both for {split}. Move one, or give one as DATA."
            )
    by_split, notes, faults = dict[str, CocoFile](), list[str](), list[str]()
    for split, name in names.items():
        path = source.path(name)
        file = coco_json.from_document(parse_json(scan.text(name, MAX_BYTES, notes), path), path)
        notes += [f"{posixpath.basename(name)}: {count:,} {oddity}" for oddity, count in file.oddities.items()]
        faults += file.faults
        if not any(len(entry.labels) for entry in file.entries):
            notes.append(f"{path} has no objects and is left out")
            continue
        by_split[split] = file
        if all(entry.crowd.all() for entry in file.entries):
            faults.append(
                f"Every object in {path} is a crowd (iscrowd 1), and crowds are neither learned nor scored. "
                "Set iscrowd to 0."
            )
    if not by_split:
        reasons = " ".join(f"{note}." for note in notes[:-1])
        raise NormvitError(f"{source.path(files[0])} has no usable object. {reasons}".strip())
    ids = _category_ids(sorted(by_split.items(), key=lambda item: item[0] != "train"))
    classes = list(ids)
    splits: dict[str, Split] = {}
    for split, file in by_split.items():
        found = ObjectSplit(source, _locate(scan, file, names[split], split, notes), objects_array(file.entries))
        position = [classes.index(name) if name in ids else -1 for _, name in file.categories]
        splits[split] = found.relabelled(np.array(position, np.int32))
        check_frames(found, faults, notes)
    has_masks = all(file.has_masks for file in by_split.values())
    return DataSet(
        "COCO JSON", source.root, classes, splits, notes, faults, list(ids.values()), None, has_masks, Names(files)
    )


def _category_ids(files: list[tuple[str, CocoFile]]) -> dict[str, int]:
    """Each class's name and id, the training file's first. Other files may number the same names otherwise."""
    ids: dict[str, int] = {}
    used = {
        file.categories[label] for _, file in files for entry in file.entries for label in set(entry.labels.tolist())
    }
    for _, file in files:
        for key, name in sorted(file.categories, key=lambda category: category not in used):
            # Roboflow adds a parent of all the classes, with id 0 and no objects.
            if (key, name) in used or key != 0 or not posixpath.basename(file.path).startswith("_annotations"):
                ids.setdefault(name, key)
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def _locate(scan: Scan, file: CocoFile, name: str, split: str, notes: list[str]) -> Names:
    """Each image by the longest ending of its name. Where several fit, the folder that holds the most is right."""
    finder, beside = Finder.of(scan.inventory), parent_of(name)
    choices = [finder.matches(written, beside, split, anywhere=True) for written in file.files]
    if not any(choices):
        raise NormvitError(
            f"The images that {file.path} names are not under {scan.source.root}: {some_of(file.files, 3)}."
        )
    holds = Counter(parent_of(choice) for fitting in choices for choice in fitting)
    found, missing, home = Names(), [], holds.most_common(1)[0][0]
    # For a photo that is missing, neither its depth map nor its namesake in another split may stand in.
    strays = {folder for folder, count in holds.items() if count < holds[home] and finder.is_aside(folder, home, split)}
    for written, candidates in zip(file.files, choices, strict=True):
        fitting = [c for c in candidates if parent_of(c) not in strays or ("/" in written and c.endswith(written))]
        most = max((holds[parent_of(choice)] for choice in fitting), default=0)
        best = [choice for choice in fitting if holds[parent_of(choice)] == most]
        if len(best) > 1:
            raise NormvitError(
                f"{written} in {file.path} could be {' or '.join(best[:3])}. Put the folder in each file_name, or "
                "call the folder of photos images."
            )
        missing += [] if best else [written]
        found.append(best[0] if best else join(home, posixpath.basename(written)))
    if missing:
        notes.append(f"{len(missing):,} images of {file.path} do not exist and will be skipped: {some_of(missing, 3)}")
    return found

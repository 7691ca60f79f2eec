"""A data set in COCO JSON: finds the files, the images that they name, and one list of classes."""

import os
import re
from pathlib import Path

import numpy as np

from normvit.console import some_of
from normvit.data import coco_json
from normvit.data.coco_json import CocoFile
from normvit.data.dataset import DataSet, Split, objects_array, split_in
from normvit.data.files import Names, listing
from normvit.data.formats.protocol import Match, Query
from normvit.data.images import opened, orientation
from normvit.data.objects import ObjectSplit, frame_fault
from normvit.data.sources import LooseFiles
from normvit.errors import NormvitError, UnreadableImage

_OTHER_KINDS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
# Headers read before training. Any other image is checked when it is read.
_MOST_FRAMES_CHECKED = 5000
_SNIFFED_BYTES = 1 << 20


def matches(query: Query) -> list[Match]:
    root = query.source.root
    paths = [root / query.file] if query.file else candidates(root)
    if not paths or paths[0].suffix.lower() != ".json":
        return []
    return [Match(some_of([path.name for path in paths]), ObjectSplit, lambda: read_coco(root, paths))]


def candidates(root: Path) -> list[Path]:
    """COCO files in the root, in annotations/ and in split folders."""
    folders, files = listing(root)
    paths = [root / name for name in files]
    for folder in folders:
        if folder.lower().startswith("annot") or split_in(folder):
            paths += [root / folder / name for name in listing(root / folder)[1]]
    jsons = [path for path in paths if path.suffix.lower() == ".json" and not path.name.startswith(_OTHER_KINDS)]
    return [path for path in jsons if _looks_like_coco(path)]


def _looks_like_coco(path: Path) -> bool:
    if re.search("coco|instances", path.name.lower()):
        return True
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")
    except OSError:
        return False
    return (
        sum(key in start for key in (b'"images"', b'"annotations"', b'"categories"', b'"file_name"', b'"image_id"')) > 1
    )


def read_coco(root: Path, paths: list[Path]) -> DataSet:
    by_split: dict[str, CocoFile] = {}
    for path in paths:
        split = (split_in(path.parent.name) if path.parent != root else None) or split_in(path.stem) or "all"
        if split in by_split:
            raise NormvitError(
                f"{by_split[split].path} and {path} are both for {split}. Move one, or give one as DATA."
            )
        by_split[split] = coco_json.parse(path)
    notes, faults = [], []
    for split, file in list(by_split.items()):
        notes += [f"{file.path.name}: {count:,} {oddity}" for oddity, count in file.oddities.items()]
        if not any(len(entry.labels) for entry in file.entries):
            notes.append(f"{by_split.pop(split).path} has no objects and is left out")
    if not by_split:
        raise NormvitError(f"{paths[0]} has no usable object. {' '.join(f'{note}.' for note in notes[:-1])}".strip())
    ids = _category_ids(sorted(by_split.items(), key=lambda item: item[0] != "train"))
    classes = list(ids)
    splits: dict[str, Split] = {}
    for split, file in by_split.items():
        found = ObjectSplit(LooseFiles(root), Names(_locate(root, file, split)), objects_array(file.entries))
        position = [classes.index(name) if name in ids else -1 for _, name in file.categories]
        splits[split] = found.relabelled(np.array(position, np.int32))
        faults += _frame_faults(found)
    has_masks = all(file.has_masks for file in by_split.values())
    return DataSet("COCO JSON", root, classes, splits, notes, faults, list(ids.values()), None, has_masks)


def _category_ids(files: list[tuple[str, CocoFile]]) -> dict[str, int]:
    """Each class's name and id, the training file's first. Other files may number the same names otherwise."""
    ids: dict[str, int] = {}
    used = {
        file.categories[label] for _, file in files for entry in file.entries for label in set(entry.labels.tolist())
    }
    for _, file in files:
        for key, name in sorted(file.categories, key=lambda category: category not in used):
            # Roboflow adds a parent of all the classes, with id 0 and no objects.
            if (key, name) in used or key != 0 or not file.path.name.startswith("_annotations"):
                ids.setdefault(name, key)
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def _locate(root: Path, file: CocoFile, split: str) -> list[str]:
    """Each image's path from the root. The folder that holds the most of a sample of them is taken to hold all."""
    sample = file.files[:: -(-len(file.files) // 50)]
    parents = ["", *listing(root)[0]]
    parents += [f"{top}/{name}" for top in parents[1:] for name in listing(root / top)[0]]
    own = os.path.relpath(file.path.parent, root)

    def rank(choice: tuple[str, bool]) -> tuple[int, bool, bool]:
        folder, by_name = choice
        hits = sum(os.path.isfile(root / folder / (os.path.basename(name) if by_name else name)) for name in sample)
        return hits, split_in(folder) == split, folder == own

    folder, by_name = best = max(((folder, by_name) for by_name in (False, True) for folder in parents), key=rank)
    if not rank(best)[0]:
        raise NormvitError(f"The images that {file.path} names are not under {root}: {some_of(sample, 3)}.")
    return [os.path.join(folder, os.path.basename(name) if by_name else name) for name in file.files]


def _frame_faults(split: ObjectSplit) -> list[str]:
    faults = []
    for index in range(0, len(split), -(-len(split) // _MOST_FRAMES_CHECKED)):
        try:
            with opened(split.path(index)) as image:
                turn, size = orientation(image), image.size
        except UnreadableImage:  # Named and skipped when it is read.
            continue
        if fault := frame_fault(split.targets[index].size, size[::-1] if turn > 4 else size, turn):
            faults.append(
                f"{split.path(index)}: {fault}. Export the labels for these images, or mend width and height."
            )
    return faults

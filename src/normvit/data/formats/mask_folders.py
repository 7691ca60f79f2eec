"""A data set of image and mask folders: pairs the files, and works out what each mask value means."""

import os
import re
from pathlib import Path

import numpy as np

from normvit.console import some_of
from normvit.data.dataset import SPLIT_NAMES, DataSet, Split, objects_array
from normvit.data.files import Names, canonical, has_images, listing, walk
from normvit.data.formats.protocol import Match, Query
from normvit.data.images import upright_size
from normvit.data.masks import IGNORED, UNKNOWN, VALUES, MaskSplit, WrongMask, read_mask
from normvit.data.sources import LooseFiles
from normvit.errors import NormvitError, UnreadableImage
from normvit.textfile import read_text

_IMAGE_FOLDERS = ("images", "image", "img", "imgs", "img_dir", "jpegimages")
_MASK_FOLDERS = ("annotations", "masks", "mask", "labels", "label", "ann_dir", "segmentationclass", "gt")
_MASK_ENDING = re.compile(r"[_.-](mask|gt|label|labels|seg|segmentation)$")
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt", "_classes.csv")
_ADE_LIST = "objectInfo150.txt"
# Masks read before training. Any other is checked when it is read.
_MOST_SURVEYED = 3000

# For each split, its folder of images and its folder of masks, from the root.
Places = dict[str, tuple[str, str]]


def matches(query: Query) -> list[Match]:
    root = query.source.root
    if query.file or not (places := find_places(root)):
        return []
    evidence = some_of([f"{masks} for {images}" for images, masks in places.values()])
    return [Match(evidence, MaskSplit, lambda: read_mask_folders(root, places, query.reading.ignore_index))]


def find_places(root: Path) -> Places:
    """images/SPLIT, SPLIT/images, plain images/, or Roboflow's SPLIT/x.jpg beside SPLIT/x_mask.png."""
    if pair := _pair_in(root, ""):
        images, masks = (_splits_in(root / folder) for folder in pair)
        return {s: (f"{pair[0]}/{images[s]}", f"{pair[1]}/{masks[s]}") for s in images if s in masks} or {"all": pair}
    places = {}
    for split, name in _splits_in(root).items():
        files = listing(root / name)[1]
        masks_beside = sum(file.lower().endswith("_mask.png") for file in files)
        if pair := _pair_in(root, f"{name}/") or ((name, name) if 3 * masks_beside >= len(files) > 0 else None):
            places[split] = pair
    return places


def _splits_in(folder: Path) -> dict[str, str]:
    return {SPLIT_NAMES[name.lower()]: name for name in listing(folder)[0] if name.lower() in SPLIT_NAMES}


def _pair_in(root: Path, prefix: str) -> tuple[str, str] | None:
    folders = {name.lower(): prefix + name for name in listing(root / prefix)[0]}
    images, masks = (
        next((folders[name] for name in names if name in folders and has_images(root / folders[name])), None)
        for names in (_IMAGE_FOLDERS, _MASK_FOLDERS)
    )
    return (images, masks) if images and masks else None


def read_mask_folders(root: Path, places: Places, ignore_index: int | None) -> DataSet:
    notes: list[str] = []
    faults: list[str] = []
    pairs = {split: _pair_files(root, *folders, notes) for split, folders in places.items()}
    examples: dict[int, Path] = {}
    pixels = {split: _survey(root, files, examples, faults) for split, files in pairs.items()}
    present = sorted(examples)
    if not present:
        raise NormvitError(f"No mask under {root} can be read. {faults[0] if faults else ''}".strip())
    names = _class_names(root, [images for images, _ in places.values()])
    is_ade = (root / _ADE_LIST).exists() or all(os.path.basename(f[0][0]).startswith("ADE_") for f in pairs.values())
    if is_ade and ignore_index in (None, 0):
        meanings, ignore_index = dict(zip(range(1, 151), _ade_names(root), strict=True)), 0
    else:
        meanings, ignore_index = _meanings(present, names, ignore_index, np.sum(list(pixels.values()), axis=0), root)
    table = np.full(VALUES, UNKNOWN, np.int16)
    table[list(meanings)] = range(len(meanings))
    if ignore_index is not None:
        table[ignore_index] = IGNORED
    faults += [
        f"{examples[value]} has the value {value}, out of range for the {len(meanings)} classes. "
        f"If it marks pixels to leave out, add --ignore-index {value}."
        for value in present
        if table[value] == UNKNOWN
    ]
    splits: dict[str, Split] = {
        split: MaskSplit(
            LooseFiles(root),
            Names(image for image, _ in files),
            objects_array([m for _, m in files]),
            table,
            pixels[split],
        )
        for split, files in pairs.items()
    }
    layout = "ADE20K masks" if is_ade else "image and mask folders"
    return DataSet(layout, root, list(meanings.values()), splits, notes, faults, list(meanings), ignore_index)


def _pair_files(root: Path, images: str, masks: str, notes: list[str]) -> list[tuple[str, str]]:
    def stem(name: str) -> str:
        return canonical(name).lower().rpartition(".")[0]

    photos = [name for name in walk(root / images) if images != masks or not name.lower().endswith("_mask.png")]
    labels = [name for name in walk(root / masks) if images != masks or name.lower().endswith("_mask.png")]
    by_stem = {_MASK_ENDING.sub("", stem(name)): name for name in labels} | {stem(name): name for name in labels}
    pairs = [(f"{images}/{name}", f"{masks}/{by_stem[stem(name)]}") for name in photos if stem(name) in by_stem]
    if not pairs:
        raise NormvitError(f"No image in {root / images} has a mask of the same name in {root / masks}.")
    if alone := [name for name in photos if stem(name) not in by_stem]:
        notes.append(f"{len(alone):,} images in {root / images} have no mask and are left out: {some_of(alone, 3)}")
    return pairs


def _survey(root: Path, files: list[tuple[str, str]], examples: dict[int, Path], faults: list[str]) -> np.ndarray:
    """Pixels of each value. Notes a mask that shows each, and the masks that do not fit their image."""
    pixels = np.zeros(VALUES, np.int64)
    for image, mask in files[:: -(-len(files) // _MOST_SURVEYED)]:
        try:
            values, size = read_mask(root / mask), upright_size(root / image)
        except UnreadableImage as error:
            # A damaged file is skipped when it is read. A mask of the wrong kind is the labels' fault.
            faults += [f"{error}."] if isinstance(error.__cause__, WrongMask) else []
            continue
        if sorted(values.shape) != sorted(size):
            faults.append(
                f"{root / mask} is {values.shape[1]} x {values.shape[0]}, but its image is {size[0]} x {size[1]}."
            )
        counts = np.bincount(values.ravel())
        pixels[: len(counts)] += counts
        for value in np.flatnonzero(counts).tolist():
            examples.setdefault(value, root / mask)
    return pixels


def _meanings(
    present: list[int], names: list[str], ignore_index: int | None, pixels: np.ndarray, root: Path
) -> tuple[dict[int, str], int | None]:
    """The class that each stored value stands for, and the value that is ignored."""
    if ignore_index != 255 and set(present) - {ignore_index} <= {0, 255} and 255 in present and len(names) <= 2:
        meanings = dict(zip((0, 255), (["background", "foreground"][: 2 - len(names)] + names), strict=True))
        return meanings, ignore_index
    if (
        ignore_index is None
        and not names
        and len(present) > 32
        and pixels[[0, 255]].sum() > 0.9 * pixels.sum()
        and pixels[255]
    ):
        raise NormvitError(
            f"The masks under {root} look like 0 and 255 with blurred edges. Threshold them to two values."
        )
    if ignore_index is None and len(names) <= 255:
        ignore_index = 255
    # A list with no line for the ignored 0 starts at 1.
    first = int(ignore_index == 0 and len(names) in present)
    meanings = dict(enumerate(names, first)) if names else {value: str(value) for value in present}
    meanings.pop(-1 if ignore_index is None else ignore_index, None)
    if len(set(meanings.values())) < len(meanings):
        meanings = {v: name if names.count(name) == 1 else f"{name} ({v})" for v, name in meanings.items()}
    if not 0 < len(meanings) < 2**15:
        raise NormvitError(
            f"The masks under {root} have {len(meanings)} classes. Check their values and --ignore-index."
        )
    return meanings, ignore_index


def _class_names(root: Path, folders: list[str]) -> list[str]:
    """A name a line, in the order of their values, each perhaps after its value."""
    path = next(
        (p for folder in ("", *folders) for name in _CLASS_LISTS if (p := root / folder / name).is_file()), None
    )
    lines = [canonical(line) for line in read_text(path, 1 << 20).splitlines() if line.strip()] if path else []
    lines = [line for line in lines if not line.lower().startswith("pixel value")]
    numbered = [re.fullmatch(rf"{value}\s*[\s,:;]\s*(.+)", line) for value, line in enumerate(lines)]
    return [match[1] for match in numbered if match] if all(numbered) else lines


def _ade_names(root: Path) -> list[str]:
    lines = read_text(root / _ADE_LIST, 1 << 20).splitlines()[1:151] if (root / _ADE_LIST).exists() else []
    names = [line.split(None, 4)[-1].strip() for line in lines if line.strip()]
    return names if len(set(names)) == 150 else [str(value) for value in range(1, 151)]

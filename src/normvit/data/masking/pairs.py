"""Finds the masks among a set's images, and the photo that each is for."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from normvit.data.discovery.finder import LABEL_WORDS, PREVIEW_WORDS
from normvit.data.discovery.pairing import pair
from normvit.data.discovery.scan import Scan
from normvit.data.labels.dataset import Split
from normvit.data.labels.mask_files import flat_pixels, read_mask
from normvit.data.labels.split_names import is_container, split_named, words
from normvit.data.labels.tags import TagSplit
from normvit.data.sources.names import image_stem_of, join, parent_of, stem_of
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.masks.colours import bands_of

_KINDS = r"masks?|gt|labels?|seg|segmentation|anno|annotation|instances?|inst|manual1|l"
_ENDING = re.compile(rf"[_. -](gt(?:fine|coarse)_[a-z]+|(?:{_KINDS})(?:_\d)?)$")
_BEGINNING = re.compile(r"^(mask|gt|label|seg)[_-]?(?=\d)|^(mask|gt|label|seg)[_-]")
_PHOTO_PARTS = re.compile(r"[_.-](leftimg8bit|sat|img|image|rgb|input)$|^(img|image)[_-]?(?=\d)|^(img|image)[_-]")
# Names that say only what a file is, where each case has a folder.
_BARE_MASK = re.compile(r"masks?|gt|labels?|seg|segmentation|annotation|ground_?truth")
_BARE_PHOTO = re.compile(r"img|image|rgb|input|photo")
_INSTANCE_WORDS = {"instance", "instances", "inst", "instanceids", "object", "ped"}
# Of several masks of one image, the first of these is read.
_PREFERRED = ("labeltrainids", "labelids", "annotations", "masks", "mask", "labels", "label", "ann", "class", "gt")
# The words of a layer that only its pixels show to be masks.
UNNAMED = ("drawn",)
# A class called with_mask is about what people wear.
_CLASS_WORDS = {"with", "without", "no", "non", "incorrect", "incorrectly"}
_SAMPLED_NAMES, _SAMPLED_FILES, _FEW_FOLDERS = 40, 6, 4


class Layer(NamedTuple):
    """The masks of one kind, such as those in SegmentationClass, or those that end in _mask."""

    words: tuple[str, ...]
    # Each photo and its mask, in the order of the photos.
    masks: dict[str, str]
    # Masks that fit several photos, or a photo that has one already.
    doubtful: list[str]

    @property
    def names_instances(self) -> bool:
        return not _INSTANCE_WORDS.isdisjoint(self.words) and "class" not in self.words


class Pairs(NamedTuple):
    # The likeliest first.
    layers: list[Layer]
    every_mask: frozenset[str]
    # Whether masks lie in the folders of their photos.
    beside: bool


def find_pairs(scan: Scan) -> Pairs | None:
    if find_pairs not in scan.inventory.findings:
        scan.inventory.findings[find_pairs] = None if scan.file else _find(scan)
    return scan.inventory.findings[find_pairs]


def _find(scan: Scan) -> Pairs | None:
    candidates = _by_name(scan) or (
        {} if scan.labels in (Split, TagSplit) or scan.read_options.format == "folders" else _by_content(scan)
    )
    if not candidates:
        return None
    suspects = {name for names in candidates.values() for name in names}
    photos = [name for name in scan.inventory.images() if name not in suspects]
    layers, every = [], set[str]()
    for said, names in candidates.items():
        paired = pair(photos, names)
        if not all(paired.values()):
            paired = max(paired, pair(photos, names, _photo_key, _mask_key), key=lambda p: sum(map(bool, p.values())))
        masks, doubtful = dict[str, str](), []
        for mask, fitting in paired.items():
            if len({*map(parent_of, fitting)}) > 1 or any(masks.setdefault(photo, mask) != mask for photo in fitting):
                doubtful.append(mask)
        # A README's picture may come as JPEG and PNG too.
        if 50 * len(strays := {photo for photo in masks if "/" not in photo}) < len(masks):
            masks = {photo: mask for photo, mask in masks.items() if photo not in strays}
        if masks and _are_masks(scan, masks):
            every.update(names)
            if PREVIEW_WORDS.isdisjoint(said):
                layers.append(Layer(said, {photo: masks[photo] for photo in photos if photo in masks}, doubtful))
    if not layers:
        return None
    most = max(len(layer.masks) for layer in layers)
    layers.sort(key=lambda layer: (2 * len(layer.masks) < most, _rank(layer.words)))
    beside = all(parent_of(photo) == parent_of(mask) for photo, mask in layers[0].masks.items())
    return Pairs(layers, frozenset(every), beside)


def _rank(said: tuple[str, ...]) -> tuple[int, int]:
    return next((i for i, word in enumerate(_PREFERRED) if word in said), len(_PREFERRED)), len(said)


def _photo_key(name: str) -> str:
    stem = stem_of(name)
    return f"{parent_of(name)}/" if _BARE_PHOTO.fullmatch(stem) else _PHOTO_PARTS.sub("", stem)


def _mask_key(name: str) -> str:
    if _BARE_MASK.fullmatch(stem := image_stem_of(name)):
        return f"{parent_of(name)}/"
    return _PHOTO_PARTS.sub("", _ENDING.sub("", stem) if _ENDING.search(stem) else _BEGINNING.sub("", stem))


def _folder_words(folder: str) -> tuple[str, ...]:
    """Those of the innermost part that speaks of labels."""
    for part in reversed(folder.split("/")):
        said = words(part)
        if (not LABEL_WORDS.isdisjoint(said) and _CLASS_WORDS.isdisjoint(said)) or said == ["seg"]:
            return tuple(word for word in said if not split_named(word))
    return ()


def _name_words(name: str) -> tuple[str, ...]:
    match = _ENDING.search(stem := stem_of(name)) or _BEGINNING.search(stem) or _BARE_MASK.fullmatch(stem)
    return tuple(re.findall("[a-z0-9]+", match[0])) if match else ()


def _by_name(scan: Scan) -> dict[tuple[str, ...], list[str]]:
    """Files whose folder or name says mask, and PNG files that have the name of a JPEG beside them."""
    # Each file with the words of its folder, and those of its name.
    suspects: list[tuple[str, tuple[str, ...], tuple[str, ...]]] = []
    for folder, contents in scan.inventory.folders.items():
        if not contents.image_count:
            continue
        # A set may be called segmentation_data, and hold images/ and masks/.
        above = (
            () if is_container(folder.rpartition("/")[2]) and _has_mask_sibling(scan, folder) else _folder_words(folder)
        )
        names = contents.images()
        sample = names[:_SAMPLED_NAMES] + names[-_SAMPLED_NAMES:]
        marked = 4 * sum(bool(_name_words(name)) for name in sample) >= len(sample)
        twins = 2 * len({*map(stem_of, sample)}) <= 1.5 * len({*sample})
        stems = Counter(map(stem_of, names)) if twins else Counter[str]()
        for name in names if above or marked or twins else ():
            twin = ("png",) if stems[stem_of(name)] > 1 and name.lower().endswith(".png") else ()
            if (own := (_name_words(name) if marked else ()) or (() if above else twin)) or above:
                suspects.append((join(folder, name), above, own))
    # Where images/eye_L.jpg has masks/eye_L.png, the ending is part of the photo's name.
    shared = {stem_of(name) for name, above, own in suspects if above and own}
    shared &= {stem_of(name) for name, above, _ in suspects if not above}
    found: dict[tuple[str, ...], list[str]] = {}
    for name, above, own in suspects:
        if said := above if shared and stem_of(name) in shared else above + own:
            found.setdefault(said, []).append(name)
    return found


def _has_mask_sibling(scan: Scan, folder: str) -> bool:
    return any(map(_folder_words, scan.inventory.image_folders(parent_of(folder))))


def _by_content(scan: Scan) -> dict[tuple[str, ...], list[str]]:
    """Of a few folders side by side, just two have the same names in them, and only one of those holds drawings."""
    inventory, found = scan.inventory, list[str]()
    for parent in ("", *filter(split_named, inventory.image_folders())):
        if len(folders := [join(parent, name) for name in inventory.image_folders(parent)]) > _FEW_FOLDERS:
            continue
        samples = {folder: list(islice(inventory.images(folder), _SAMPLED_NAMES)) for folder in folders}
        twins = [two for two in combinations(folders, 2) if _same_names(samples[two[0]], samples[two[1]])]
        if len(twins) == 1 and sorted(looks := [_looks(scan, samples[f]) for f in twins[0]]) == ["drawn", "photos"]:
            found += inventory.images(twins[0][looks.index("drawn")])
    return {UNNAMED: found} if found else {}


def _same_names(one: list[str], other: list[str]) -> bool:
    return 2 * len({*map(stem_of, one)} & {*map(stem_of, other)}) > max(len(one), len(other))


def _are_masks(scan: Scan, masks: dict[str, str]) -> bool:
    """A class may be called mask or label too, so unless the other folder is plainly the photos', the pixels decide."""
    photo, mask = next(iter(masks.items()))
    own = set(parent_of(photo).split("/")) - set(parent_of(mask).split("/"))
    if any(map(is_container, own)) and _folder_words(parent_of(mask)):
        return True
    looks = _looks(scan, list(masks.values()))
    return looks == "drawn" or (looks == "blank" and _looks(scan, list(masks)) == "photos")


def holds_masks(scan: Scan, folder: str) -> bool:
    return (
        bool(_folder_words(folder.rpartition("/")[2])) and _looks(scan, list(scan.inventory.images(folder))) == "drawn"
    )


def _looks(scan: Scan, names: Sequence[str]) -> str:
    """What a few of the files show: "photos", "drawn" shapes in a few flat colours, or only "blank" ones."""
    kinds = Counter[str]()
    for name in names[:: -(-len(names) // _SAMPLED_FILES)]:
        try:
            mask = read_mask(scan.source.image(name))
        except UnreadableImage:
            continue
        plain = mask.alpha is None or np.ptp(mask.codes) > 0
        codes, coloured = (mask.codes, mask.coloured) if plain else (mask.view("alpha"), False)
        coarse = (codes & 0xE0E0E0 if coloured else codes >> 5) if mask.lossy else codes
        counts = np.sort(np.unique(coarse, return_counts=True)[1])
        few = counts[-(4 if mask.lossy else 32) :].sum() >= 0.85 * codes.size
        if not few or flat_pixels(codes, coloured, 4 * mask.lossy).mean() < (0.3 if len(counts) > 4 else 0.1):
            kinds["photos"] += 1
        else:
            spread = np.ptp(bands_of(codes), axis=(0, 1)).max() if coloured else np.ptp(codes)
            kinds["drawn" if spread > 64 * mask.lossy else "blank"] += 1
    return (
        "photos"
        if 3 * kinds["photos"] >= max(kinds.total(), 1) or not kinds
        else "drawn"
        if kinds["drawn"]
        else "blank"
    )

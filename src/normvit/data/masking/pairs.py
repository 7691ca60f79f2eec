"""Pairs a data set's masks with their photos."""

import re
from typing import NamedTuple

from normvit.data.discovery.finder import PREVIEW_WORDS
from normvit.data.discovery.pairing import pair
from normvit.data.discovery.scan import Scan, once_per_scan
from normvit.data.labels.dataset import Split
from normvit.data.labels.split_names import is_container
from normvit.data.labels.tags import TagSplit
from normvit.data.masking import candidates
from normvit.data.masking.candidates import MASK_NAME, MASK_PREFIX, MASK_SUFFIX, appearance, folder_words
from normvit.data.sources.names import image_stem_of, parent_of, stem_of
from normvit_runtime.console import some_of

_PHOTO_AFFIX = re.compile(r"[_.-](leftimg8bit|sat|img|image|rgb|input)$|^(img|image)(?:[_-]|(?=\d))")
_PHOTO_NAME = re.compile(r"img|image|rgb|input|photo")
_INSTANCE_WORDS = {"instance", "instances", "inst", "instanceids", "object", "ped"}
# Of several sets of masks, the one whose words come first here is read.
_PREFERRED = ("labeltrainids", "labelids", "annotations", "masks", "mask", "labels", "label", "ann", "class", "gt")


class MaskSet(NamedTuple):
    """A group of masks whose folder and file names have the same `words`, such as those in SegmentationClass."""

    words: tuple[str, ...]
    # Each photo's masks, in the order of the photos. Most photos have one.
    masks: dict[str, list[str]]
    notes: list[str]
    faults: list[str]

    @property
    def named_as_instances(self) -> bool:
        return not _INSTANCE_WORDS.isdisjoint(self.words) and "class" not in self.words

    @property
    def rank(self) -> tuple[int, int]:
        """A sort key that puts first the group of masks whose name most suggests that they are the labels."""
        return next((i for i, word in enumerate(_PREFERRED) if word in self.words), len(_PREFERRED)), len(self.words)

    @property
    def folders(self) -> list[str]:
        """The folders of the photos and of the masks."""
        return list(dict.fromkeys(parent_of(file) for photo, masks in self.masks.items() for file in (photo, masks[0])))

    @property
    def evidence(self) -> str:
        photo, masks = next(iter(self.masks.items()))
        return f"{len(self.masks):,} masks, such as {masks[0]} for {photo}"


class Pairs(NamedTuple):
    """A data set's groups of masks, the likeliest first. `beside` is whether those lie in their photos' folders."""

    sets: list[MaskSet]
    every_mask: frozenset[str]
    beside: bool


def holds_masks(scan: Scan, folder: str) -> bool:
    """Return whether both a folder's name and its pixels say that it holds masks."""
    named = bool(folder_words(folder.rpartition("/")[2]))
    return named and appearance(scan, list(scan.inventory.images(folder))) == "drawn"


@once_per_scan
def find_pairs(scan: Scan) -> Pairs | None:
    """Return the masks and their photos, or None if there are none."""
    if scan.file:
        return None
    classifies = scan.labels in (Split, TagSplit) or scan.read_options.format == "folders"
    if not (groups := candidates.masks_by_name(scan) or ({} if classifies else candidates.masks_by_pixels(scan))):
        return None
    grouped = {name for names in groups.values() for name in names}
    photos, sets, every = [name for name in scan.inventory.images() if name not in grouped], [], set[str]()
    for words, names in groups.items():
        if (found := _mask_set(scan, words, photos, names)).masks and _are_masks(scan, found.masks):
            every.update(names)
            sets += [found] if PREVIEW_WORDS.isdisjoint(words) else []
    if not sets:
        return None
    most = max(len(one.masks) for one in sets)
    sets.sort(key=lambda one: (2 * len(one.masks) < most, one.rank))
    return Pairs(sets, frozenset(every), all(parent_of(p) == parent_of(own[0]) for p, own in sets[0].masks.items()))


def _mask_set(scan: Scan, words: tuple[str, ...], photos: list[str], names: list[str]) -> MaskSet:
    """Pair the masks `names` with photos of the same name, or else of the same name without words such as _mask."""
    if not all((paired := pair(photos, names)).values()):
        paired = max(paired, pair(photos, names, _photo_key, _mask_key), key=lambda p: sum(map(bool, p.values())))
    masks, faults = dict[str, list[str]](), []
    for mask, fitting in paired.items():
        numbered = (suffix := MASK_SUFFIX.search(stem_of(mask))) and suffix["number"]
        taken = (parent_of(masks[p][0]) != parent_of(mask) or not numbered for p in fitting if p in masks)
        if len({*map(parent_of, fitting)}) > 1 or any(taken):
            faults.append(
                f"{scan.source.path(mask)} fits several images, or one that has a mask already. Keep one mask an image."
            )
        for photo in fitting:
            masks.setdefault(photo, []).append(mask)
    # A README's picture may come as both JPEG and PNG.
    if 50 * len(at_top := [photo for photo in masks if "/" not in photo]) < len(masks):
        masks = {photo: own for photo, own in masks.items() if photo not in at_top}
    orphans = [mask for mask, fitting in paired.items() if not fitting]
    notes = [f"{len(orphans):,} masks have no image file and are left out: {some_of(orphans, 3)}"] if orphans else []
    return MaskSet(words, {photo: masks[photo] for photo in photos if photo in masks}, notes, faults)


def _photo_key(name: str) -> str:
    """Return a photo's name without words such as _img, or its folder if the name is only such a word."""
    return f"{parent_of(name)}/" if _PHOTO_NAME.fullmatch(stem := stem_of(name)) else _PHOTO_AFFIX.sub("", stem)


def _mask_key(name: str) -> str:
    """Return a mask's name without words such as _mask, or its folder if the name is only such a word."""
    if MASK_NAME.fullmatch(stem := image_stem_of(name)):
        return f"{parent_of(name)}/"
    return _PHOTO_AFFIX.sub("", (MASK_SUFFIX if MASK_SUFFIX.search(stem) else MASK_PREFIX).sub("", stem))


def _are_masks(scan: Scan, masks: dict[str, list[str]]) -> bool:
    """Return whether the paired files are really masks, and not the photos of a class called mask or label."""
    photo, (mask, *_) = next(iter(masks.items()))
    photo_folders = set(parent_of(photo).split("/")) - set(parent_of(mask).split("/"))
    if any(map(is_container, photo_folders)) and folder_words(parent_of(mask)):
        return True
    looks = appearance(scan, [own[0] for own in masks.values()])
    return looks == "drawn" or (looks == "blank" and appearance(scan, list(masks)) == "photos")

"""Finds the image files that may be masks, by their names or else by their pixels."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, islice
from typing import Literal

import numpy as np

from normvit.data.discovery.finder import LABEL_WORDS
from normvit.data.discovery.scan import Scan
from normvit.data.labels.mask_files import flat_pixels, read_mask
from normvit.data.labels.split_names import is_container, split_named, words
from normvit.data.sources.names import join, parent_of, stem_of
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.masks.colours import bands_of

_KINDS = r"masks?|gt|labels?|seg|segmentation|anno|annotation|instances?|inst|manual1|l"
# A number after the word marks a further mask of the same photo, as in x_mask_1.png.
MASK_SUFFIX = re.compile(rf"[_. -](gt(?:fine|coarse)_[a-z]+|{_KINDS})(?P<number>_\d\d?|(?<=mask)\d\d?)?$")
MASK_PREFIX = re.compile(r"^(mask|gt|label|seg)(?:[_-]|(?=\d))")
# The whole name of a mask, where each photo has a folder of its own.
MASK_NAME = re.compile(r"(masks?|gt|labels?|seg|segmentation|annotation|ground_?truth)")
# Stands for the words of masks that only their pixels show to be masks.
UNNAMED = ("drawn",)
# A class called with_mask is about what people wear.
_CLASS_WORDS = {"with", "without", "no", "non", "incorrect", "incorrectly"}
_SAMPLED_NAMES, _SAMPLED_FILES, _MAX_FOLDERS = 40, 6, 4


def folder_words(folder: str) -> tuple[str, ...]:
    """Return the words of the innermost part of a path that mentions masks or labels, without any split's name."""
    for found in map(words, reversed(folder.split("/"))):
        if (not LABEL_WORDS.isdisjoint(found) and _CLASS_WORDS.isdisjoint(found)) or found == ["seg"]:
            return tuple(word for word in found if not split_named(word))
    return ()


def _name_words(name: str) -> tuple[str, ...]:
    """Return the words that mark a file's name as a mask's, such as ("mask",) for x_mask.png."""
    match = MASK_SUFFIX.search(stem := stem_of(name)) or MASK_PREFIX.search(stem) or MASK_NAME.fullmatch(stem)
    return tuple(re.findall("[a-z0-9]+", match[1])) if match else ()


def masks_by_name(scan: Scan) -> dict[tuple[str, ...], list[str]]:
    """Return the files whose folder or name says mask, and PNG files named like a JPEG, grouped by those words."""
    # Each file, with the words of its folder and those of its name.
    marked: list[tuple[str, tuple[str, ...], tuple[str, ...]]] = []
    for folder, contents in scan.inventory.folders.items():
        if not contents.image_count:
            continue
        # A data set may be called segmentation_data, and hold images/ and masks/.
        holds_photos = is_container(folder.rpartition("/")[2]) and any(
            map(folder_words, scan.inventory.image_folders(parent_of(folder)))
        )
        above, names = () if holds_photos else folder_words(folder), contents.images()
        sample = names[:_SAMPLED_NAMES] + names[-_SAMPLED_NAMES:]
        names_tell = 4 * sum(bool(_name_words(name)) for name in sample) >= len(sample)
        has_twins = 2 * len({*map(stem_of, sample)}) <= 1.5 * len({*sample})
        stems = Counter(map(stem_of, names if has_twins else ()))
        for name in names if above or names_tell or has_twins else ():
            twin = ("png",) if not above and stems[stem_of(name)] > 1 and name.lower().endswith(".png") else ()
            if (own := (_name_words(name) if names_tell else ()) or twin) or above:
                marked.append((join(folder, name), above, own))
    # Where images/eye_L.jpg has masks/eye_L.png, the ending is part of the photo's name.
    shared = {stem_of(name) for name, above, own in marked if above and own}
    shared &= {stem_of(name) for name, above, _ in marked if not above}
    found: dict[tuple[str, ...], list[str]] = {}
    for name, above, own in marked:
        if key := above if shared and stem_of(name) in shared else above + own:
            found.setdefault(key, []).append(name)
    return found


def masks_by_pixels(scan: Scan) -> dict[tuple[str, ...], list[str]]:
    """Return the files of a folder of drawings, if it and one folder of photos beside it hold the same names."""
    inventory, found = scan.inventory, list[str]()
    for parent in ("", *filter(split_named, inventory.image_folders())):
        if len(folders := [join(parent, name) for name in inventory.image_folders(parent)]) > _MAX_FOLDERS:
            continue
        samples = {folder: list(islice(inventory.images(folder), _SAMPLED_NAMES)) for folder in folders}
        twins = [(a, b) for a, b in combinations(folders, 2) if _share_most_names(samples[a], samples[b])]
        if len(twins) == 1 and sorted(looks := [appearance(scan, samples[f]) for f in twins[0]]) == ["drawn", "photos"]:
            found += inventory.images(twins[0][looks.index("drawn")])
    return {UNNAMED: found} if found else {}


def _share_most_names(one: list[str], other: list[str]) -> bool:
    return 2 * len({*map(stem_of, one)} & {*map(stem_of, other)}) > max(len(one), len(other))


def appearance(scan: Scan, names: Sequence[str]) -> Literal["photos", "drawn", "blank"]:
    """Return whether a sample of the files shows photos, shapes drawn in a few flat colours, or nothing."""
    kinds = Counter[str]()
    for name in names[:: -(-len(names) // _SAMPLED_FILES)]:
        try:
            mask = read_mask(scan.source.image(name))
        except UnreadableImage:
            continue
        in_alpha = mask.alpha is not None and np.ptp(mask.codes) == 0
        codes, coloured = (mask.view("alpha"), False) if in_alpha else (mask.codes, mask.coloured)
        coarse = (codes & 0xE0E0E0 if coloured else codes >> 5) if mask.lossy else codes
        counts = np.sort(np.unique(coarse, return_counts=True)[1])
        few = counts[-(4 if mask.lossy else 32) :].sum() >= 0.85 * codes.size
        if not few or flat_pixels(codes, coloured, 4 * mask.lossy).mean() < (0.3 if len(counts) > 4 else 0.1):
            kinds["photos"] += 1
        else:
            spread = np.ptp(bands_of(codes), axis=(0, 1)).max() if coloured else np.ptp(codes)
            kinds["drawn" if spread > 64 * mask.lossy else "blank"] += 1
    return "photos" if 3 * kinds["photos"] >= kinds.total() else "drawn" if kinds["drawn"] else "blank"

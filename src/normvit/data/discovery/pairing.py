"""Pairs label files with the images of the same name, in the same folder or in a parallel one."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from normvit.data.discovery.finder import LABEL_WORDS, PREVIEW_WORDS
from normvit.data.labels.split_names import IMAGE_WORDS, SPLIT_NAMES, split_in, words
from normvit.data.sources.names import parent_of, stem_of

_ROLES = LABEL_WORDS | IMAGE_WORDS | {"class", "object", "fine", "coarse", "ground", "left", "bit", "xml", "xmls"}
_ROLES |= {"json", "txt", "yolo", "voc", "seg", "ped", "semantic", "rgb"}


@lru_cache(4096)
def _place(folder: str) -> tuple[str, ...]:
    """Return a folder's path without words such as images or masks, so images/train equals train_masks."""
    place = []
    for part in folder.split("/"):
        rest = [SPLIT_NAMES.get(word, word) for word in words(part) if word not in _ROLES]
        if rest or not words(part):
            place.append(" ".join(rest) + "".join(filter(str.isdigit, part)))
    return tuple(filter(None, place))


@lru_cache(4096)
def _fit_score(images: str, labels: str) -> tuple[bool, ...]:
    """Return a sort key for how well a folder of images fits a folder of labels. Greater is better."""
    found = set(words(images))
    return (
        images == labels,
        _place(images) == _place(labels),
        not found & (PREVIEW_WORDS | LABEL_WORDS),
        bool(found & (IMAGE_WORDS | {"rgb"})),
    )


@lru_cache(4096)
def in_different_splits(images: str, labels: str) -> bool:
    """Return whether two folders both name a split, and not the same one."""
    splits = [next(filter(None, map(split_in, reversed(folder.split("/")))), None) for folder in (images, labels)]
    return None not in splits and splits[0] != splits[1]


def pair(
    images: Iterable[str],
    labels: Iterable[str],
    image_key: Callable[[str], str] = stem_of,
    label_key: Callable[[str], str] = stem_of,
) -> dict[str, list[str]]:
    """Return the images that best fit each label file: one if all is well, else none or several that tie."""
    by_key: dict[str, list[str]] = {}
    by_place: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    by_last: dict[tuple[str, str], list[str]] = {}
    for image in images:
        by_key.setdefault(key := image_key(image), []).append(image)
        by_place.setdefault((key, place := _place(parent_of(image))), []).append(image)
        if place:
            by_last.setdefault((key, place[-1]), []).append(image)
    keys = {label: (label_key(label), _place(parent_of(label))) for label in labels}
    taken = set(keys.values())
    found = {}
    for label, (key, place) in keys.items():
        folder = parent_of(label)
        # An image in another place is taken only if it has no label file in its own place.
        # Among images of the same name, a shared last folder decides, as in frames/clip_7 and masks/clip_7.
        choices = by_place.get((key, place)) or [
            image
            for image in (place and by_last.get((key, place[-1]))) or by_key.get(key, ())
            if (key, _place(parent_of(image))) not in taken and not in_different_splits(parent_of(image), folder)
        ]
        best = max((_fit_score(parent_of(image), folder) for image in choices), default=None)
        found[label] = [image for image in choices if _fit_score(parent_of(image), folder) == best]
    return found

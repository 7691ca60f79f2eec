"""Recognizes the train, validation and test splits in the names of folders and files."""

import re
from collections.abc import Iterable
from functools import lru_cache

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Words that say that a folder holds images, and nothing of what they show.
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpeg", "jpg", "png", "photos", "pictures", "pics", "dir"}
_FILLERS = IMAGE_WORDS | {"set", "sets", "data", "dataset", "split", "seg", "files", "folder", "of", "part", "v"}
_JOINED = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(set|data|images|imgs|annot|masks|labels)(?![a-z])")


def words(name: str) -> list[str]:
    """Split a name such as snake_case, CamelCase or trainset into lower-case words, dropping numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", _JOINED.sub(r"\1 \2", spaced))


def split_in(name: str) -> str | None:
    """Return the split that a name such as instances_val2017 mentions, if it mentions just one."""
    found = {SPLIT_NAMES[word] for word in words(name) if word in SPLIT_NAMES}
    # COCO's test-dev is a test set.
    return "test" if found == {"test", "val"} else found.pop() if len(found) == 1 else None


@lru_cache(4096)
def split_named(name: str) -> str | None:
    """Return the split that a name stands for, as training_set and val2017 do, but `test tube` does not."""
    return split_in(name) if all(word in SPLIT_NAMES or word in _FILLERS for word in words(name)) else None


def without_split(name: str) -> str:
    """Remove the split from a name: cats_train becomes cats, and trainA becomes A."""
    split = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
    return re.sub(rf"^(?i:{split})(?![a-z])|(?:(?<![A-Za-z])|(?=[A-Z]))(?i:{split})$", "", name).strip(" _-.")


def has_invalid_class(names: Iterable[str]) -> bool:
    """Return whether a name such as `invalid` is among these, which makes `valid` a class and not a split."""
    return any(re.fullmatch(r"(in|un|no[nt]?)valid", "".join(words(name))) for name in names)


def is_container(name: str) -> bool:
    """Return whether a folder's name, such as images or data, says nothing about what the images show."""
    found = words(name)
    return bool(found) and set(found) <= _FILLERS and not (IMAGE_WORDS | {"data", "dataset"}).isdisjoint(found)


def splits_of(folders: Iterable[str]) -> dict[str, str | None]:
    """Map each folder to the split that its path names: `all` if no path does, None if it is outside the splits."""
    parts = {folder: folder.split("/") for folder in folders}
    # Ignore a folder that is in every path, such as pets_train, unless it names only a split.
    shared = set.intersection(*map(set, parts.values())) if parts else set()
    named = {folder: next(filter(None, map(split_named, reversed(p))), None) for folder, p in parts.items()}
    loose = {
        folder: named[folder] or next(filter(None, (split_in(part) for part in p if part not in shared)), None)
        for folder, p in parts.items()
    }
    if None not in loose.values():
        return loose
    found = set(named.values()) - {None}
    if found <= {"train"}:
        return dict.fromkeys(parts, "all")
    return named if "train" in found else {folder: split or "train" for folder, split in named.items()}

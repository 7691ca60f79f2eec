"""Which names mean training, validation and test."""

import re
from collections.abc import Iterable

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
    """The words of snake_case, CamelCase and trainset alike, in lower case and without numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", _JOINED.sub(r"\1 \2", spaced))


def split_in(name: str) -> str | None:
    """The split that a name such as instances_val2017 mentions, if it mentions just one."""
    found = {SPLIT_NAMES[word] for word in words(name) if word in SPLIT_NAMES}
    # COCO's test-dev is a test set.
    return "test" if found == {"test", "val"} else found.pop() if len(found) == 1 else None


def split_named(name: str) -> str | None:
    """The split that a name means and that is all it means: training_set and val2017, but not test tube."""
    return split_in(name) if all(word in SPLIT_NAMES or word in _FILLERS for word in words(name)) else None


def without_split(name: str) -> str:
    """What a name such as cats_train or trainA says besides its split."""
    split = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
    return re.sub(rf"^(?i:{split})(?![a-z])|(?:(?<![A-Za-z])|(?=[A-Z]))(?i:{split})$", "", name).strip(" _-.")


def are_verdicts(names: Iterable[str]) -> bool:
    """Beside invalid, valid is a class."""
    return any(re.fullmatch(r"(in|un|no[nt]?)valid", "".join(words(name))) for name in names)


def is_container(name: str) -> bool:
    """Whether a folder's name only says that it holds images."""
    found = words(name)
    return bool(found) and set(found) <= _FILLERS and not (IMAGE_WORDS | {"data", "dataset"}).isdisjoint(found)


def splits_of(folders: Iterable[str]) -> dict[str, str | None]:
    """The split of each folder, by any part of its path: `all` if none has one, None for a folder beside the splits."""
    parts = {folder: folder.split("/") for folder in folders}
    # A name that all the paths share, such as train_val_data, tells nothing unless it is a split's own.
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

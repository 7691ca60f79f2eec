"""Splits a data set by text files that list each split's images, as in VOC's ImageSets."""

import dataclasses

import numpy as np

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import Scan
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.split_names import SPLIT_NAMES, words
from normvit.data.sources.names import Names, parent_of, stem_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical, is_image

MAX_LIST_BYTES = 512 << 20
_TRAINVAL = "trainval"


def with_listed_splits(dataset: DataSet, scan: Scan, folder: str = "main") -> DataSet:
    """Divide an unsplit data set by files such as train.txt, if it has any. Those in `folder` are tried first."""
    if list(dataset.splits) != ["all"] or scan.file:
        return dataset
    places: dict[str, dict[str, str]] = {}
    for file in scan.inventory.ending_in(".txt", depth=4):
        parts = [word for word in words(stem_of(file)) if word not in ("list", "ids", "split", "files", "images")]
        if len(parts) == 1 and (split := _TRAINVAL if parts == [_TRAINVAL] else SPLIT_NAMES.get(parts[0])):
            places.setdefault(parent_of(file), {}).setdefault(split, file)
    # VOCdevkit has lists for each year.
    likeliest = [lists for place, lists in places.items() if place.rpartition("/")[2].lower() == folder]
    for together in (likeliest, *([lists] for lists in places.values())):
        if divided := _divided(dataset, scan, [entry for lists in together for entry in lists.items()]):
            return divided
    return dataset


def _endings(path: str) -> list[str]:
    """Return the endings of a path that include a folder, the longest first."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts) - 1)]


def _divided(dataset: DataSet, scan: Scan, lists: list[tuple[str, str]]) -> DataSet | None:
    """Divide a data set by (split name, text file of images) pairs. Return None if they name none of its images."""
    if not lists:
        return None
    whole = dataset.splits["all"]
    by_stem: dict[str, list[int]] = {}
    for index, name in enumerate(whole.files):
        by_stem.setdefault(stem_of(name), []).append(index)
    # Images that share a stem are told apart by the endings of their paths.
    by_ending: dict[str, list[int]] = {}
    for index in (index for same in by_stem.values() if len(same) > 1 for index in same):
        for ending in _endings(canonical(whole.files[index].rpartition(".")[0]).lower()):
            by_ending.setdefault(ending, []).append(index)

    def named_in(file: str) -> tuple[set[int], list[str]]:
        """Return the indices of the images that a list names, and its lines that name no file."""
        found, missing = set[int](), []
        for line in filter(None, map(str.strip, scan.text(file, MAX_LIST_BYTES).splitlines())):
            for entry in (line, line.split()[0]):
                ending = canonical(entry.rpartition(".")[0] if is_image(entry) else entry).lower().replace("\\", "/")
                fitting = by_stem.get(ending.rpartition("/")[2], [])
                if len(fitting) > 1:
                    fitting = next(filter(None, map(by_ending.get, _endings(ending))), [] if "/" in ending else fitting)
                if fitting:
                    found.update(fitting)
                    break
            else:
                if not line.startswith("#") and not any(
                    finder.matches(e, anywhere=True) for e in (line, line.split()[0])
                ):
                    missing.append(line)
        return found, missing

    finder, members, notes = Finder.of(scan.inventory), dict[str, set[int]](), []
    named = [(split, scan.source.path(file), *named_in(file)) for split, file in lists]
    if not any(found for _, _, found, _ in named):
        return None
    for split, path, found, missing in named:
        if found:
            members.setdefault(split, set()).update(found)
        lost = f"{len(missing):,} of the images that {path} lists do not exist: {some_of(missing, 3)}"
        if missing and not found and split != "test":
            raise NormvitError(f"{lost}. Add them, or remove the list.")
        notes += [lost] * bool(missing)
    scored = members.get("val", set()) | members.get("test", set())
    rest = members.pop(_TRAINVAL, set(range(len(whole)))) - scored
    members = {"train": members.get("train", rest)} | members
    if shared := members["train"] & members.get("val", members.get("test", set())):
        raise NormvitError(
            f"{scan.source.path(dict(lists)['train'])} shares {len(shared):,} images with the list that is scored, "
            f"such as {whole.files[min(shared)]}. Keep each in one list."
        )
    return dataclasses.replace(
        dataset,
        layout=f"{dataset.layout} with split lists",
        notes=dataset.notes + notes,
        splits={split: whole.subset(np.array(sorted(found))) for split, found in members.items() if found},
        label_files=Names([*dataset.label_files, *(file for _, file in lists)]),
    )

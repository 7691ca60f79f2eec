"""Text files that list each split's images, as in VOC's ImageSets."""

import dataclasses

import numpy as np

from normvit.data.discovery.scan import Scan
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.split_names import SPLIT_NAMES, words
from normvit.data.sources.names import Names, parent_of, stem_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical, is_image

MAX_LIST_BYTES = 512 << 20
_BOTH = "trainval"


def with_listed_splits(dataset: DataSet, scan: Scan, folder: str = "main") -> DataSet:
    """A set with no splits of its own, divided by the lists that name its images. `folder` is the likeliest place."""
    if list(dataset.splits) != ["all"] or scan.file:
        return dataset
    places: dict[str, dict[str, str]] = {}
    for file in scan.inventory.ending_in(".txt", depth=4):
        said = [word for word in words(stem_of(file)) if word not in ("list", "ids", "split", "files", "images")]
        if len(said) == 1 and (split := _BOTH if said == [_BOTH] else SPLIT_NAMES.get(said[0])):
            places.setdefault(parent_of(file), {}).setdefault(split, file)
    # VOCdevkit has lists for each year.
    likeliest = [lists for place, lists in places.items() if place.rpartition("/")[2].lower() == folder]
    for together in (likeliest, *([lists] for lists in places.values())):
        if divided := _divided(dataset, scan, [entry for lists in together for entry in lists.items()]):
            return divided
    return dataset


def _endings(path: str) -> list[str]:
    """Those that name a folder, the longest first."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts) - 1)]


def _divided(dataset: DataSet, scan: Scan, lists: list[tuple[str, str]]) -> DataSet | None:
    """`lists` are each list's split and file."""
    if not lists:
        return None
    whole = dataset.splits["all"]
    by_stem: dict[str, list[int]] = {}
    for index, name in enumerate(whole.files):
        by_stem.setdefault(stem_of(name), []).append(index)
    # Namesakes, by each longer ending of their paths.
    by_ending: dict[str, list[int]] = {}
    for index in (index for namesakes in by_stem.values() if len(namesakes) > 1 for index in namesakes):
        for ending in _endings(canonical(whole.files[index].rpartition(".")[0]).lower()):
            by_ending.setdefault(ending, []).append(index)

    def named_in(file: str) -> set[int]:
        found = set()
        for line in filter(None, map(str.strip, scan.text(file, MAX_LIST_BYTES).splitlines())):
            for entry in (line, line.split()[0]):
                ending = canonical(entry.rpartition(".")[0] if is_image(entry) else entry).lower().replace("\\", "/")
                fitting = by_stem.get(ending.rpartition("/")[2], [])
                if len(fitting) > 1:
                    fitting = next(filter(None, map(by_ending.get, _endings(ending))), [] if "/" in ending else fitting)
                if fitting:
                    found.update(fitting)
                    break
        return found

    members: dict[str, set[int]] = {}
    for split, file in lists:
        if found := named_in(file):
            members.setdefault(split, set()).update(found)
    if not members:
        return None
    scored = members.get("val", set()) | members.get("test", set())
    rest = members.pop(_BOTH, set(range(len(whole)))) - scored
    members = {"train": members.get("train", rest)} | members
    if shared := members["train"] & members.get("val", members.get("test", set())):
        raise NormvitError(
            f"{scan.source.path(dict(lists)['train'])} shares {len(shared):,} images with the list that is scored, "
            f"such as {whole.files[min(shared)]}. Keep each in one list."
        )
    return dataclasses.replace(
        dataset,
        layout=f"{dataset.layout} with split lists",
        splits={split: whole.subset(np.array(sorted(found))) for split, found in members.items() if found},
        label_files=Names([*dataset.label_files, *(file for _, file in lists)]),
    )

"""Rebuilds a resumed run's splits from its manifest, and refuses data that has changed."""

import dataclasses
from collections import defaultdict

import numpy as np

from normvit import __version__
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.splits import manifest
from normvit.data.splits.holdout import among, concatenated, divide
from normvit.planning.resume import CannotResume
from normvit.planning.splits import TrainingData, training_split_name
from normvit.runs.config import RunConfig
from normvit.runs.folder import RunFolder
from normvit.runs.migration import with_difficult_objects
from normvit.tasks import TaskKind
from normvit_runtime.card import Card
from normvit_runtime.console import some_of


def for_resuming(
    run: RunFolder, config: RunConfig, rows: list[manifest.Row], kind: TaskKind, dataset: DataSet
) -> TrainingData:
    """Return the images that the manifest's `rows` list, in their order. Raise if the data is no longer the same."""
    card = config.card
    if config.normvit_version == "0.1.0":
        dataset = with_difficult_objects(dataset, rows)
    files = {side: [row.file for row in rows if row.split == side] for side in ("train", "val")}
    source, val_name, test_name = training_split_name(dataset), None, None
    if card.holdout:
        # The run divided these images itself, whichever splits today's reader sees among them.
        splits = dict(dataset.splits)
        has_test = source != "test" and "test" in splits
        if has_test and not (card.holdout.rule and among(splits["test"], (row.file for row in rows)).any()):
            test_name = "test"
            del splits["test"]
        whole = concatenated(list(splits.values()))
        sides = dict(zip(files, divide(whole, among(whole, files["val"])), strict=True))
    else:
        whole = dataset.splits[source]
        val_name = next((name for name in ("val", "test") if name in dataset.splits), None)
        sides = {"train": whole} | ({"val": dataset.splits[val_name]} if val_name else {})
    classes = kind.implementation().classes_to_learn(dataset, whole)
    if config.left_out:
        sides["train"] = divide(sides["train"], among(sides["train"], config.left_out))[0]
    now = [row for name, side in sides.items() for row in manifest.rows_of(name, side, dataset.classes)]
    changes = {"Classes": _class_changes(card, classes, dataset), "Images": manifest.differences(rows, now)}
    if len(now) != len(rows) and not changes["Images"]:
        changes["Images"] = [f"{len(now):,} are listed, not {len(rows):,}"]
    if found := ["\n  ".join([f"{what} since then:", *lines]) for what, lines in changes.items() if lines]:
        heading = f"{run.path} holds a run on different data, and is left as it is."
        if config.normvit_version != __version__:
            found.append(
                f"It began with normvit {config.normvit_version}. This version reads some labels differently, so they "
                'can differ though no file has changed: see "Labels that are read differently" in the changelog.'
            )
        raise CannotResume("\n".join([heading, *found, "If the data was changed, restore it to resume."]))
    ordered = dataclasses.replace(dataset, splits={name: _in_order(side, files[name]) for name, side in sides.items()})
    train, val = (ordered.with_classes(classes, name) for name in sides)
    test = dataset.with_classes(classes, test_name) if test_name else None
    return TrainingData(classes, train, val, card.holdout, val_name, test)


def _class_changes(card: Card, classes: list[str], dataset: DataSet) -> list[str]:
    """Describe how the classes differ from the run's. A list of classes can change while every image stays the same."""
    if classes != card.classes:
        added, removed = sorted({*classes} - {*card.classes}), sorted({*card.classes} - {*classes})
        changes = [f"{change}: {some_of(names)}" for change, names in (("added", added), ("removed", removed)) if names]
        moved = [old for old, new in zip(card.classes, classes, strict=False) if old != new]
        return changes or [f"in another order: {some_of(moved)}"]
    if card.ids and card.ids != dataset.ids:
        renumbered = [name for name, old, new in zip(classes, card.ids, dataset.ids, strict=False) if old != new]
        return [f"numbered otherwise: {some_of(renumbered)}"]
    if card.ids and card.ignore_index != dataset.ignore_index:
        return [f"the ignored value: {card.ignore_index} in the run, {dataset.ignore_index} now"]
    return []


def _in_order(split: Split, files: list[str]) -> Split:
    """Reorder a split to match `files`, in which a name may occur several times."""
    indices = defaultdict(list)
    for index, file in enumerate(split.files):
        indices[file].append(index)
    return split.subset(np.array([indices[file].pop(0) for file in files], int))

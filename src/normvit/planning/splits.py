"""Which images a run trains on, and which it is scored on."""

import contextlib
import os
import zlib
from typing import Any, NamedTuple

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.opening.layouts import fit_for_use
from normvit.data.splits.groups import grouped
from normvit.data.splits.holdout import fingerprint, hold_out
from normvit.data.splits.manifest import Seen
from normvit.planning.opening import inspect_as_trained
from normvit.runs.folder import RunFolder
from normvit.tasks import TaskKind, kind_for, kind_named
from normvit.tasks.task import Task
from normvit_runtime.card import Card, Holdout
from normvit_runtime.console import say, some_of, warn
from normvit_runtime.errors import NormvitError


class TrainingData(NamedTuple):
    classes: list[str]
    train: Split
    val: Split
    holdout: Holdout | None
    description: str


def for_training(kind: TaskKind, dataset: DataSet, fraction: float | None, seed: int) -> TrainingData:
    """Without `fraction`, the task says how much to hold out of data that has no validation split."""
    task = kind.implementation()
    source = _first_of(dataset, "train", "all") or next(iter(dataset.splits))
    if source not in ("train", "all"):
        if len(dataset.splits) > 1:
            raise NormvitError(f"{dataset.root} has no training images, only {some_of([*dataset.splits])}. Add train/.")
        warn(f"{dataset.root} has only a {source} split, so the training images come from it")
    classes = task.classes_to_learn(dataset, dataset.splits[source])
    train = dataset.with_classes(classes, source)
    if (scored := _first_of(dataset, "val", "test")) and scored != source:
        if dataset.read_options.group_pattern or dataset.read_options.group_similar:
            warn(f"the data has a {scored} split of its own, which is kept whatever the groups are")
        val = dataset.with_classes(classes, scored)
        trained, unseen = train.counts(len(classes)) > 0, val.counts(len(classes)) == 0
        if absent := [classes[i] for i in np.flatnonzero(trained & unseen)]:
            warn(f"the {scored} split has nothing of {some_of(absent)}, so no score shows whether they are found")
        return TrainingData(classes, train, val, None, f"the {scored} split")
    fraction = fraction or task.held_out_share(len(train))
    holdout = Holdout(fraction=fraction, seed=seed, fingerprint=fingerprint(train))
    # Without labels there is no score for a leak to flatter.
    train, notes = grouped(train, dataset.read_options) if classes else (train, [])
    for note in notes:
        say(f"data     {note}")
    return TrainingData(classes, *hold_out(train, fraction, seed), holdout, f"{fraction:.0%} held out, seed {seed}")


def open_for(task: Task, data: str | os.PathLike[str], **options: Any) -> DataSet:
    """Labelled data, read as a trained model's own was, unless `options` of reading say otherwise."""
    task.pipeline.check_can_predict()
    return fit_for_use(inspect_as_trained(data, task.card, options))


def for_evaluation(dataset: DataSet, card: Card, name: str | None, run: RunFolder | None = None) -> tuple[Split, str]:
    """By default the validation images. If the run held them out of this data, the same ones again.

    With `run`, they are found even where the data has changed since, and any that it trained on are counted.
    """
    if dataset.labels is not kind_named(card.task).labels:
        raise NormvitError(
            f"This model is for {card.task}, but {dataset.root} holds data for {kind_for(dataset).name}."
        )
    sides = _sides(run)
    parts = _held_out_again(dataset, card, sides, name) if card.holdout else {}
    available = {**dataset.splits, **parts}
    chosen = name or next(split for split in ("val", "test", "all", "train") if split in available)
    if chosen not in available:
        raise NormvitError(f"{dataset.root} has no {chosen} split. It has: {', '.join(available)}.")
    if chosen in parts and (chosen == "train" or chosen not in dataset.splits):
        return parts[chosen], chosen
    images = dataset.with_classes(card.classes, chosen)
    if name != "train":
        if sides and (count := int(sides["train"].among(images).sum())):
            warn(f"the model was trained on {count:,} of these {len(images):,} images, so this score flatters it")
        elif card.holdout and card.holdout.fingerprint == fingerprint(images):
            warn("the model was trained on most of these images, so this score flatters it")
        elif not sides and chosen == "train":
            warn("these are training images; if the model was trained on them, this score flatters it")
    return images, chosen


def _sides(run: RunFolder | None) -> dict[str, Seen]:
    """Empty for a model that stands alone, which has no list of its images."""
    with contextlib.suppress(OSError, EOFError, ValueError, zlib.error):
        if whole := run and run.whole():
            content = whole.manifest.read_bytes()
            return {side: Seen(content, side) for side in ("train", "val")}
    return {}


def _held_out_again(dataset: DataSet, card: Card, sides: dict[str, Seen], name: str | None) -> dict[str, Split]:
    if not card.holdout or not (source := _first_of(dataset, "train", "all")):
        return {}
    if card.holdout.fingerprint == fingerprint(dataset.splits[source]):
        whole = dataset.with_classes(card.classes, source)
        if not sides:
            whole = grouped(whole, dataset.read_options)[0]
            return dict(zip(("train", "val"), hold_out(whole, card.holdout.fraction, card.holdout.seed), strict=True))
        held = np.array([file in sides["val"].names for file in whole.files])
        return {"train": whole.subset(np.flatnonzero(~held)), "val": whole.subset(np.flatnonzero(held))}
    if not sides or name not in (None, "val") or _first_of(dataset, "val", "test"):
        return {}
    trained = sides["train"].among(dataset.splits[source])
    held = sides["val"].among(dataset.splits[source]) & ~trained
    if not trained.any() or 2 * held.sum() < len(sides["val"].names):
        return {}
    warn(
        f"the data is not quite what the run began with, so only the {held.sum():,} images that it held out are "
        f"scored; --split {source} scores all {len(held):,}"
    )
    return {"val": dataset.with_classes(card.classes, source).subset(np.flatnonzero(held))}


def _first_of(dataset: DataSet, *names: str) -> str | None:
    return next((name for name in names if name in dataset.splits), None)

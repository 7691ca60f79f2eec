"""Which images a run trains on, and which it is scored on."""

import os
from typing import NamedTuple

import numpy as np

from normvit.console import some_of, warn
from normvit.data.dataset import DataSet, Split, fingerprint, hold_out
from normvit.data.layouts import open_dataset
from normvit.errors import NormvitError
from normvit.runs.card import Card, Holdout
from normvit.tasks import TaskKind, kind_for, kind_named
from normvit.tasks.task import Task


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
        val = dataset.with_classes(classes, scored)
        trained, unseen = train.counts(len(classes)) > 0, val.counts(len(classes)) == 0
        if absent := [classes[i] for i in np.flatnonzero(trained & unseen)]:
            warn(f"the {scored} split has nothing of {some_of(absent)}, so no score covers them")
        return TrainingData(classes, train, val, None, f"the {scored} split")
    fraction = fraction or task.held_out_share(len(train))
    holdout = Holdout(fraction=fraction, seed=seed, fingerprint=fingerprint(train))
    return TrainingData(classes, *hold_out(train, fraction, seed), holdout, f"{fraction:.0%} held out, seed {seed}")


def open_for(task: Task, data: str | os.PathLike[str]) -> DataSet:
    """Labelled data, read as a trained model's own was."""
    task.check_answers()
    return open_dataset(data, task.card.ignore_index)


def for_evaluation(dataset: DataSet, card: Card, name: str | None) -> tuple[Split, str]:
    """By default the validation images. If the run held them out of this very data, the same ones again."""
    if dataset.labels is not kind_named(card.task).labels:
        raise NormvitError(
            f"This model is for {card.task}, but {dataset.root} holds data for {kind_for(dataset).name}."
        )
    source = _first_of(dataset, "train", "all")
    parts = {}
    if card.holdout and source and card.holdout.fingerprint == fingerprint(dataset.splits[source]):
        whole = dataset.with_classes(card.classes, source)
        parts = dict(zip(("train", "val"), hold_out(whole, card.holdout.fraction, card.holdout.seed), strict=True))
    elif card.holdout and not source and card.holdout.fingerprint in map(fingerprint, dataset.splits.values()):
        warn("the model was trained on most of these images, so this score flatters it")
    available = {**dataset.splits, **parts}
    name = name or next(split for split in ("val", "test", "all", "train") if split in available)
    if name not in available:
        raise NormvitError(f"{dataset.root} has no {name} split. It has: {', '.join(available)}.")
    if name in parts and (name == "train" or name not in dataset.splits):
        return parts[name], name
    return dataset.with_classes(card.classes, name), name


def _first_of(dataset: DataSet, *names: str) -> str | None:
    return next((name for name in names if name in dataset.splits), None)

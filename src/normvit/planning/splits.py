"""Which images a run trains on, and which it is scored on."""

from typing import NamedTuple

import numpy as np

from normvit.console import some_of, warn
from normvit.data.dataset import DataSet, Split, fingerprint, hold_out
from normvit.errors import NormvitError
from normvit.tasks.card import Card, Holdout


class TrainingData(NamedTuple):
    classes: list[str]
    train: Split
    val: Split
    holdout: Holdout | None
    description: str


def for_training(dataset: DataSet, fraction: float, seed: int) -> TrainingData:
    source = _first_of(dataset, "train", "all") or next(iter(dataset.splits))
    if source not in ("train", "all"):
        if len(dataset.splits) > 1:
            raise NormvitError(f"{dataset.root} has no training images, only {some_of([*dataset.splits])}. Add train/.")
        warn(f"{dataset.root} has only a {source} split, so the training images come from it")
    classes = dataset.classes
    if dataset.task == "classification":
        classes = [classes[i] for i in np.flatnonzero(dataset.splits[source].counts(len(classes)))]
        if len(classes) < 2:
            raise NormvitError(f"{dataset.root} has one class, {classes[0]}. A classifier needs at least two.")
    train = dataset.with_classes(classes, source)
    if (scored := _first_of(dataset, "val", "test")) and scored != source:
        val = dataset.with_classes(classes, scored)
        trained, unseen = train.counts(len(classes)) > 0, val.counts(len(classes)) == 0
        if absent := [classes[i] for i in np.flatnonzero(trained & unseen)]:
            warn(f"the {scored} split has nothing of {some_of(absent)}, so no score covers them")
        return TrainingData(classes, train, val, None, f"the {scored} split")
    holdout = Holdout(fraction=fraction, seed=seed, fingerprint=fingerprint(train))
    return TrainingData(classes, *hold_out(train, fraction, seed), holdout, f"{fraction:.0%} held out, seed {seed}")


def for_evaluation(dataset: DataSet, card: Card, name: str | None) -> tuple[Split, str]:
    """By default the validation images. If the run held them out of this very data, the same ones again."""
    if dataset.task != card.task:
        raise NormvitError(f"This model is for {card.task}, but {dataset.root} holds data for {dataset.task}.")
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

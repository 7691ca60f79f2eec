"""Chooses the images that a run trains on, validates on and is tested on."""

from typing import NamedTuple

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.splits.groups import grouped
from normvit.data.splits.holdout import among, fingerprint, hold_out, pack_mask
from normvit.tasks import TaskKind
from normvit_runtime.card import Holdout
from normvit_runtime.console import say, some_of, warn
from normvit_runtime.errors import NormvitError


class TrainingData(NamedTuple):
    """A run's classes and images."""

    classes: list[str]
    train: Split
    val: Split
    holdout: Holdout | None
    # The name of the data set's split that `val` is, or None if it was held out.
    val_name: str | None
    # Scored once, after training. Only for data that has a test split and no validation split.
    test: Split | None = None

    @property
    def description(self) -> str:
        """Where the validation images come from, for a message."""
        if self.holdout is None:
            return f"the {self.val_name} split"
        share = round(100 * len(self.val) / (len(self.train) + len(self.val)), 1)
        test = f"; {len(self.test):,} test images are scored at the end" if self.test else ""
        return f"{share:g}% held out, seed {self.holdout.seed}{test}"


def training_split_name(dataset: DataSet) -> str:
    """Return the name of the split that training images come from: train, all, or else the data's first."""
    return next(name for name in ("train", "all", *dataset.splits) if name in dataset.splits)


def for_training(kind: TaskKind, dataset: DataSet, fraction: float | None, seed: int) -> TrainingData:
    """Split the data for a new run. Data with no val split gives up `fraction`, by default the task's usual share."""
    task, source = kind.implementation(), training_split_name(dataset)
    others = dataset.splits.keys() - {source}
    if source not in ("train", "all"):
        if others:
            raise NormvitError(f"{dataset.name} has no training images, only {some_of([*dataset.splits])}. Add train/.")
        warn(f"{dataset.name} has only a {source} split, so the training images come from it")
    classes = task.classes_to_learn(dataset, dataset.splits[source])
    train = dataset.with_classes(classes, source)
    if "val" in others:
        if fraction is not None:
            raise NormvitError(
                f"--val-fraction holds validation images out of the training images, but {dataset.name} has its own "
                "val split. Leave out --val-fraction, or give only the training images as DATA."
            )
        if dataset.read_options.group_pattern or dataset.read_options.group_similar:
            warn("the data has a val split of its own, which is kept whatever the groups are")
        val = dataset.with_classes(classes, "val")
        trained, unseen = train.counts(len(classes)) > 0, val.counts(len(classes)) == 0
        if absent := [classes[i] for i in np.flatnonzero(trained & unseen)]:
            warn(f"the val split has no example of {some_of(absent)}, so no score shows whether they are found")
        return TrainingData(classes, train, val, None, "val")
    test = dataset.with_classes(classes, "test") if "test" in others else None
    # Without labels, a leak has no score to inflate.
    whole, notes = grouped(train, dataset.read_options) if classes else (train, [])
    for note in notes:
        say(f"data     {note}")
    fraction = fraction or task.held_out_share(len(whole))
    train, val = hold_out(whole, fraction, seed)
    mask = pack_mask(among(whole, val.files))
    holdout = Holdout(fraction=fraction, seed=seed, fingerprint=fingerprint(whole), mask=mask)
    return TrainingData(classes, train, val, holdout, None, test)

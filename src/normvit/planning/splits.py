"""Chooses the images that a run trains on, validates on and is tested on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.readable import occurrences
from normvit.data.splits.groups import grouped
from normvit.data.splits.holdout import among, content_hash, divide, fingerprint, hold_out, pack_mask
from normvit.data.splits.overlap import copied_from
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
    # Training files that are not used, since another split holds copies of them.
    left_out: Sequence[str] = ()
    # Sentences on images that are both learned and scored.
    leaks: Sequence[str] = ()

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


def for_training(
    kind: TaskKind, dataset: DataSet, fraction: float | None, seed: int, seen: Mapping[str, np.ndarray] | None = None
) -> TrainingData:
    """Split the data for a new run, so that no image is both learned and scored if that can be avoided.

    Args:
        kind: The task.
        dataset: The data.
        fraction: The share to hold out of data with no val split, by default the task's usual one.
        seed: The seed of the hold-out.
        seen: For each split, a mask of the images that the starting weights or the teacher were trained on.
    """
    source, seen = training_split_name(dataset), seen or {}
    data = _divided(kind, dataset, source, fraction, seed, seen.get(source))
    scored = {name: mask for name, mask in seen.items() if name != source}
    if data.holdout and seen:
        scored["val"] = seen[source][among(dataset.splits[source], data.val.files)]
    leaks = [
        f"{mask.sum():,} of the run's {len(mask):,} {name} images were trained on by an earlier run that it builds "
        f"on, so its {name} score is too high"
        for name, mask in scored.items()
        if mask.any()
    ]
    data = data._replace(leaks=leaks)
    return _without_copies(data, dataset, source) if len(dataset.splits) > 1 else data


def _without_copies(data: TrainingData, dataset: DataSet, source: str) -> TrainingData:
    """Leave out the training images that another split holds too, except those of a class that has no others."""
    if not (copied := copied_from(dataset, source)).any():
        return data
    is_copy = among(data.train, dataset.splits[source].subset(np.flatnonzero(copied)).files)
    images, labels = occurrences(data.train)
    needed = images[~np.isin(labels, labels[~is_copy[images]])]
    unused = is_copy & ~among(data.train, data.train.subset(needed).files) & ~is_copy.all()
    train, left_out = divide(data.train, unused)
    others, leaks = " or ".join(name for name in dataset.splits if name != source), list(data.leaks)
    if names := list(left_out.files):
        warn(f"{len(names):,} training images are left out, as the {others} split has copies: {some_of(names, 3)}")
    if kept := (is_copy & ~unused).sum():
        leaks.append(
            f"{kept:,} of the run's training images are also in its {others} split, so its score there is too high. "
            "They are kept because their classes have no others"
        )
    return data._replace(train=train, left_out=names, leaks=leaks)


def _divided(
    kind: TaskKind, dataset: DataSet, source: str, fraction: float | None, seed: int, seen: np.ndarray | None
) -> TrainingData:
    """Take the data's own val split, or else hold images out of the split `source`."""
    task = kind.implementation()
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
        _warn_of_unscored(classes, train, val, "the val split")
        return TrainingData(classes, train, val, None, "val")
    test = dataset.with_classes(classes, "test") if "test" in others else None
    # Without labels, a leak has no score to inflate.
    whole, notes = grouped(train, dataset.read_options) if classes else (train, [])
    for note in notes:
        say(f"data     {note}")
    fraction = fraction or task.held_out_share(len(whole))
    train, val = hold_out(whole, fraction, seed, seen)
    _warn_of_unscored(classes, train, val, "the hold-out")
    if lost := _only_in(val, train, classes):
        warn(f"the hold-out has every example of {some_of(lost)}, so they are not learned. Add images, or a val split")
    mask = pack_mask(among(whole, val.files))
    holdout = Holdout(
        fraction=fraction, seed=seed, fingerprint=fingerprint(whole), mask=mask, content=content_hash(val)
    )
    return TrainingData(classes, train, val, holdout, None, test)


def _warn_of_unscored(classes: list[str], train: Split, val: Split, val_name: str) -> None:
    if absent := _only_in(train, val, classes):
        warn(f"{val_name} has no example of {some_of(absent)}, so no score shows whether they are found")


def _only_in(split: Split, other: Split, classes: list[str]) -> list[str]:
    return [classes[i] for i in np.setdiff1d(occurrences(split)[1], occurrences(other)[1])]

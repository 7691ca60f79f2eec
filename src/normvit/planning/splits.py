"""Chooses the images that a run trains on, validates on and is tested on."""

import os
from typing import Any, NamedTuple

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.opening.layouts import fit_for_use
from normvit.data.splits.groups import grouped
from normvit.data.splits.hashes import MISSING, file_hashes
from normvit.data.splits.holdout import among, divide, fingerprint, hold_out, pack_mask
from normvit.planning.opening import inspect_as_trained
from normvit.runs.folder import RunFolder
from normvit.runs.migration import held_out_by, without_new_splits
from normvit.tasks import TaskKind, kind_for, kind_named
from normvit.tasks.task import Task
from normvit_runtime.card import Card, Holdout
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


def open_for(task: Task, data: str | os.PathLike[str], **options: Any) -> DataSet:
    """Open labelled data for a trained model, with its run's read options unless `options` override them."""
    task.pipeline.check_can_predict()
    return fit_for_use(inspect_as_trained(data, task.card, options))


def for_evaluation(dataset: DataSet, card: Card, name: str | None, run: RunFolder | None = None) -> tuple[Split, str]:
    """Return the images to score a model on, and the name of their split.

    Args:
        dataset: The data.
        card: The model's card.
        name: A split's name. By default the validation images, which may be those that the run held out.
        run: The model's run. Its manifest identifies the images by content, even if the data has changed since.
    """
    if dataset.labels is not kind_named(card.task).labels:
        raise NormvitError(
            f"This model is for {card.task}, but {dataset.name} holds data for {kind_for(dataset).name}."
        )
    if name != "test":
        dataset = without_new_splits(card, dataset)
    source = training_split_name(dataset)
    may_hold_out = card.holdout and ("val" not in dataset.splits or source == "val") and name in (None, "train", "val")
    if may_hold_out and (parts := _find_holdout(dataset, card, source, name, run)):
        return parts[name != "train"], name or "val"
    chosen = name or next(split for split in ("val", "test", "all", "train") if split in dataset.splits)
    if chosen not in dataset.splits:
        raise NormvitError(f"{dataset.name} has no {chosen} split. It has: {', '.join(dataset.splits)}.")
    images = dataset.with_classes(card.classes, chosen)
    if name != "train":
        known = _look_up(run, images)
        if known and known.trained.any():
            count = f"{known.trained.sum():,} of these {len(images):,}"
            warn(f"the model was trained on {count} images, so this score flatters it")
        elif card.holdout and card.holdout.fingerprint == fingerprint(images):
            warn("the model was trained on most of these images, so this score flatters it")
        elif not known and chosen == "train":
            warn("these are training images; if the model was trained on them, this score flatters it")
        elif not known and chosen == "val" and card.holdout:
            warn("the model's own data had no val split; if it was trained on these images, this score flatters it")
    return images, chosen


class _Matches(NamedTuple):
    """Masks of the images that are identical to one of a run's training images, or of its validation images."""

    trained: np.ndarray
    validated: np.ndarray
    # The names that the validation images had in the run.
    val_files: list[str]


def _look_up(run: RunFolder | None, images: Split) -> _Matches | None:
    """Look the images up in the run's manifest. Return None for a model without one, such as an exported file."""
    if not (run := run and run.whole()) or not run.manifest.exists():
        return None
    rows, hashes = run.read_manifest([images]), list(file_hashes(images.source, images.files))
    sides = ({row.image_hash for row in rows if row.split == side} - {MISSING} for side in ("train", "val"))
    trained, validated = (np.array([digest in side for digest in hashes], bool) for side in sides)
    return _Matches(trained, validated, [row.file for row in rows if row.split == "val"])


def _find_holdout(
    dataset: DataSet, card: Card, source: str, name: str | None, run: RunFolder | None
) -> tuple[Split, Split] | None:
    """Divide the split `source` into training and held-out images as the run did. Return None for other data."""
    assert card.holdout is not None
    images = dataset.splits[source]
    has_same_names = card.holdout.fingerprint == fingerprint(images)
    if not has_same_names and (name == "train" or source not in ("train", "all")):
        return None
    known = _look_up(run, images)
    if has_same_names and known:
        held = among(images, known.val_files)
        if (replaced := held & known.trained & ~known.validated).any():
            warn(f"{replaced.sum():,} held-out files now contain training images, and are not scored")
        if (edited := held & ~known.trained & ~known.validated).any():
            warn(f"{edited.sum():,} held-out images are unreadable or have changed since the run began")
        held &= ~replaced
    elif has_same_names:
        held = held_out_by(card, images)
    elif known and known.trained.any() and 2 * (held := known.validated & ~known.trained).sum() >= len(known.val_files):
        warn(f"the data has changed since the run began, so only the {held.sum():,} images that it held out are scored")
    else:
        return None
    return divide(dataset.with_classes(card.classes, source), held) if held.any() else None

"""Opens labelled data for a trained model, and picks the images to score it on."""

import os
from typing import Any, NamedTuple

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.opening.layouts import require_no_faults
from normvit.data.splits import coco_photos
from normvit.data.splits.hashes import MISSING, file_hashes
from normvit.data.splits.holdout import among, content_hash, divide, fingerprint
from normvit.planning.opening import inspect_as_trained
from normvit.planning.splits import training_split_name
from normvit.runs.folder import RunFolder
from normvit.runs.migration import held_out_by, without_new_splits
from normvit.tasks import kind_for, kind_named
from normvit.tasks.task import Task
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError


def open_for(task: Task, data: str | os.PathLike[str], **options: Any) -> DataSet:
    """Open labelled data for a trained model, with its run's read options unless `options` override them."""
    task.pipeline.check_can_predict()
    return require_no_faults(inspect_as_trained(data, task.card, options))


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
    # Whoever asks for a model's own training split needs no warning, but the bundled detector's is not this one.
    if name != "train" or (run and run.coco_detector):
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
    if run and run.coco_detector:
        return _Matches(coco_photos.learned_by(run.coco_detector, images), np.zeros(len(images), bool), [])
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
        if card.holdout.content not in ("", content_hash(images.subset(np.flatnonzero(held)))):
            hashes = np.array(list(file_hashes(images.source, images.files)))
            replaced = held & np.isin(hashes, hashes[~held]) & (hashes != MISSING)
            warn(
                f"the held-out images have changed since the run began. {replaced.sum():,} are now identical to "
                "training images, and are not scored"
            )
            held &= ~replaced
    elif known and known.trained.any() and 2 * (held := known.validated & ~known.trained).sum() >= len(known.val_files):
        warn(f"the data has changed since the run began, so only the {held.sum():,} images that it held out are scored")
    else:
        return None
    return divide(dataset.with_classes(card.classes, source), held) if held.any() else None

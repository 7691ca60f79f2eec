"""Scores a trained model on labelled images."""

import os
from typing import Any

from normvit.console import warn
from normvit.data.batches.cache import Reader
from normvit.data.dataset import Split
from normvit.data.layouts import open_dataset
from normvit.engine import machine
from normvit.engine.launch import launch
from normvit.engine.scoring import Scored, Unreadable, score
from normvit.engine.world import World, joined, was_launched
from normvit.errors import NormvitError
from normvit.planning import splits
from normvit.workflows.predict import Predictor, is_exported, load


def evaluate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    last: bool = False,
    device: str = "auto",
    devices: int = 1,
    batch_size: int | None = None,
    workers: int | None = None,
    strict: bool = False,
) -> dict[str, Any]:
    """`count`, the task's figures from 0 to 1, `per_class`, and the `unreadable` files, which are never scored.

    Without `split`, the validation images; if the run held them out of this data itself, the same ones again.
    """
    if devices < 1 or (batch_size is not None and batch_size < 1) or (workers or 0) < 0:
        raise NormvitError("--devices and --batch-size must be at least 1, and --workers at least 0.")
    if devices > 1 and not was_launched():
        options = {"split": split, "last": last, "device": device, "batch_size": batch_size, "workers": workers}
        return launch(devices, evaluate, run=run, data=data, strict=strict, **options)
    with joined("cpu" if device == "auto" and is_exported(run) else device) as world:
        predictor = load(run, device=str(world.device), last=last)
        dataset = open_dataset(data, predictor.task.card.ignore_index)
        images, name = splits.for_evaluation(dataset, predictor.task.card, split)
        if name == "all" and split is None and predictor.task.card.holdout:
            warn(f"scoring all {len(images):,} images: the run held its validation images out of other data")
        scored = score_split(predictor, images, world, batch_size, workers, strict)
    return {"split": name, **scored.summary, "unreadable": scored.unreadable}


def score_split(
    predictor: Predictor, images: Split, world: World, batch_size: int | None, workers: int | None, strict: bool
) -> Scored:
    task = predictor.task
    workers = machine.default_workers(world.device) if workers is None else workers
    with machine.explaining_memory("Lower --batch-size."):
        read, size = Reader(images, task.enough), batch_size or task.inference_batch
        scored = score(predictor.optimized, task, read, world, size, workers, Unreadable(strict))
    assert scored is not None
    return scored

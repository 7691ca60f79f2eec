"""Scores a trained model on labelled images."""

import os
from typing import Any

from normvit.engine.launch import launch
from normvit.engine.world import joined, was_launched
from normvit.planning import evaluation
from normvit.runs.folder import RunFolder
from normvit.serving.loading import device_for
from normvit.serving.scoring import score_predictor
from normvit.tasks import task_for
from normvit.workflows.predict import load
from normvit_runtime.console import some_of, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.overrides import Tile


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
    tile: Tile = None,
    img_size: int | None = None,
    max_objects: int | None = None,
    nms_iou: float | None = None,
    format: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    ignore_index: int | None = None,
    precision: str = "fp32",
) -> dict[str, Any]:
    """Score a trained model on labelled images.

    Args:
        run: A run folder, its `best/` folder, an exported .nvt or .onnx file, or "coco", the bundled detector.
        data: The data set.
        split: train, val, test or all. By default the validation images; if the run held them out of this data
            itself, the same ones again.
        last: Take the run's last checkpoint instead of its best model.
        device: auto, cpu, cuda, cuda:N or mps.
        devices: Processes to start, one a device.
        batch_size: Images at once.
        workers: Loader processes for each device.
        strict: Raise at an unreadable image instead of skipping it.
        tile: As for `load`.
        img_size: As for `load`.
        max_objects: As for `load`.
        nms_iou: As for `load`.
        format: The format, if the files can be read in several ways.
        path_column: A table's column of images.
        label_column: Its column of labels, or its one-hot columns joined by commas.
        encoding: The encoding of tables and class lists that are not Unicode.
        ignore_index: The mask value to leave out. This and the four before it are the run's own by default.
        precision: fp32, or bf16 or int8 for an MVFormer, ViBid or ViT on the CPU.

    Returns:
        `count`, the task's figures from 0 to 1, `per_class`, and the `unreadable` files, which are never scored.
    """
    if devices < 1 or (batch_size is not None and batch_size < 1) or (workers or 0) < 0:
        raise NormvitError("--devices and --batch-size must be at least 1, and --workers at least 0.")
    sizes: dict[str, Any] = {"tile": tile, "img_size": img_size, "max_objects": max_objects, "nms_iou": nms_iou}
    read_options: dict[str, Any] = {
        "format": format,
        "path_column": path_column,
        "label_column": label_column,
        "encoding": encoding,
        "ignore_index": ignore_index,
    }
    if devices > 1 and not was_launched():
        options = {"split": split, "last": last, "device": device, "batch_size": batch_size, "workers": workers}
        options |= {"strict": strict, "precision": precision, **sizes, **read_options}
        return launch(devices, evaluate, run=run, data=data, **options)
    with joined(device_for(run, device, precision)) as world:
        predictor = load(run, device=str(world.device), last=last, precision=precision, **sizes)
        dataset = evaluation.open_for(task_for(predictor.card), data, **read_options)
        images, name = evaluation.for_evaluation(dataset, predictor.card, split, RunFolder(run))
        if name == "all" and split is None and predictor.card.holdout:
            warn(f"scoring all {len(images):,} images: the run held its validation images out of other data")
        for leak in predictor.card.leaks:
            warn(leak)
        scored = score_predictor(predictor, images, world, batch_size, workers, strict)
    if predictor.card.task == "detection":
        # The data may not show these classes, or may leave them unlabelled. Only the user knows which.
        found = [label for label, row in scored.scores.per_class.items() if row["precision"] is not None]
        if unlabelled := [label for label in found if label not in dataset.classes]:
            warn(
                f"the data has no class {some_of(unlabelled)}, so each that was found lowers precision and f1 as a "
                "false alarm. If they are only unlabelled, read each class's own row"
            )
    return {"split": name, **scored.scores.as_dict(), "unreadable": scored.unreadable}

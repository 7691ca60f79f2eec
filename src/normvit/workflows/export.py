"""Writes a trained model as one .nvt or ONNX file, once the file agrees with PyTorch."""

import os
import shlex
from pathlib import Path
from typing import Any

import torch

from normvit.bench.race import race
from normvit.data.labels.dataset import DataSet, Split
from normvit.engine import machine
from normvit.engine.world import World
from normvit.ops.matching import CannotFuse
from normvit.planning import evaluation
from normvit.planning.calibration import calibration_split, sample_batches
from normvit.runs.folder import RunFolder
from normvit.serving.loading import load_run
from normvit.serving.scoring import score_predictor
from normvit.tasks.task import Task
from normvit.workflows.export_formats import FORMATS, Format
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic
from normvit_runtime.loading import is_exported
from normvit_runtime.overrides import Overrides
from normvit_runtime.predictor import Predictor

Location = str | os.PathLike[str]

_CALIBRATION_IMAGES = 128
_CPU = torch.device("cpu")


def export(
    run: Location,
    out: Location,
    *,
    last: bool = False,
    int8: bool = False,
    data: Location | None = None,
    max_objects: int | None = None,
    nms_iou: float | None = None,
) -> dict[str, Any]:
    """Write a trained model as one file, which runs without PyTorch.

    Args:
        run: A run folder, its `best/` folder, or "coco", the bundled detector.
        out: The file to write, ending in .nvt for normvit's own runtime, or in .onnx.
        last: Take the run's last checkpoint instead of its best model.
        int8: Quantize it, calibrating on training images.
        data: The data set for `int8`, by default the run's own. Without any, a .nvt file is a little less exact.
        max_objects: For boxes: the most that the file finds in an image, if not the run's own limit.
        nms_iou: For boxes: the IoU of the file's NMS, if not the head's own.

    Returns:
        `path`, `bytes`, and `error`, the float32 file's largest difference from PyTorch. `int8` with data adds
        `float32` and `int8`: each one's score on the validation images, its bytes, and its milliseconds an image.
    """
    path = Path(out).expanduser()
    if is_exported(run):
        raise NormvitError(f"{run} is an exported file already. Give the run folder that it came from.")
    if data is not None and not int8:
        raise NormvitError("--data names the images that --int8 calibrates on. Add --int8, or leave it out.")
    kind = _checked_format(path)
    kind.check_installed()
    predictor = load_run(run, device="cpu", last=last, overrides=Overrides(max_objects=max_objects, nms_iou=nms_iou))
    task, card = predictor.task, predictor.task.card
    if task.exporter_name is None:
        raise NormvitError(f"A model for {card.task} cannot be exported. Ship its best/ folder.")
    dataset = _calibration_data(task, run, data, kind) if int8 else None
    validation = evaluation.for_evaluation(dataset, card, None, RunFolder(run))[0] if dataset else None
    with machine.explaining_memory("Export on a machine with more memory."):
        try:
            exported = kind(task, predictor.model)
        except CannotFuse:
            flags = {"--last": last, "--int8": int8, "--data": data, "--max-objects": max_objects, "--nms-iou": nms_iou}
            raise NormvitError(
                f"A .nvt file cannot hold {card.model_name}. It takes an MVFormer or a ViBid, alone or with the light "
                f"or the Semantic FPN head, and DINOv2 or DeiT classifiers. Use ONNX: {_onnx_command(run, path, flags)}"
            ) from None
        result: dict[str, Any] = {"path": str(path), "error": exported.error}
        say(f"in float32, {kind.runtime} agrees with PyTorch to {exported.error:.0e}")
        content = exported.content
        if dataset and validation:
            say("calibrating")
            content = exported.int8(sample_batches(task, calibration_split(dataset, card), _CALIBRATION_IMAGES))
            result |= _compare(task, exported, {"float32": exported.content, "int8": content}, validation)
        elif int8:
            content = exported.int8(None)
    if not exported.takes_any_size:
        warn(f"{card.architecture} runs at one size, so this file takes only {card.preprocessing.size} px")
    _checked_format(path)
    atomic.write_bytes(path, content)
    return result | {"bytes": len(content)}


def _calibration_data(task: Task, run: Location, data: Location | None, kind: type[Format]) -> DataSet | None:
    """Return the given data set, or else the run's own. Return None if it has none and the format needs none."""
    try:
        place = data or RunFolder(run).data()
    except NormvitError as missing:
        if kind.needs_calibration:
            raise
        warn(f"int8 is neither calibrated nor scored. {missing}")
        return None
    return evaluation.open_for(task, place)


def _checked_format(path: Path) -> type[Format]:
    """Return the format that a file's name asks for, or raise if the file may not be written."""
    kind = FORMATS.get(path.suffix.lower())
    if kind is None or path.is_dir():
        raise NormvitError(f"--out must name a file that ends in .nvt or .onnx, and {path} does not.")
    if os.path.islink(path) or (os.path.exists(path) and os.path.getsize(path) and not kind.is_replaceable(path)):
        raise NormvitError(
            f"{path} is a link, an edited export, or a file without normvit's checksum, and is left alone. "
            "Move it away, or give --out a new name."
        )
    return kind


def _onnx_command(run: Location, out: Path, flags: dict[str, Any]) -> str:
    words = ["normvit", "export", os.fspath(run), "--out", str(out.with_suffix(".onnx"))]
    for flag, value in flags.items():
        words += [] if value is None or value is False else [flag] if value is True else [flag, str(value)]
    return shlex.join(words)


def _compare(task: Task, exported: Format, files: dict[str, bytes], images: Split) -> dict[str, Any]:
    """Return the score, size and speed of each file."""
    say(f"scoring both on {len(images):,} images")
    models = {name: exported.backend(content) for name, content in files.items()}
    example = exported.backend_input(next(sample_batches(task, images, _CALIBRATION_IMAGES)))
    scores = {
        name: score_predictor(Predictor(task.pipeline, model), images, World(_CPU), workers=0).scores
        for name, model in models.items()
    }
    work: Any = {f"{exported.runtime} {name}": lambda model=model: model(example) for name, model in models.items()}
    times = dict(zip(files, race(work, 2, _CPU).values(), strict=True))
    rows = {
        name: {task.metric: scores[name].figure(task.metric), "bytes": len(files[name]), "ms": times[name]}
        for name in files
    }
    return {"metric": task.metric, "count": scores["int8"].count, **rows}

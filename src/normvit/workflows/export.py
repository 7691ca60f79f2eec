"""Writes a trained model as one ONNX file, once ONNX Runtime agrees with PyTorch."""

import os
from pathlib import Path
from typing import Any

import torch

from normvit.bench.race import race
from normvit.data.labels.dataset import Split
from normvit.engine import machine
from normvit.engine.world import World
from normvit.planning import evaluation
from normvit.planning.calibration import calibration_split, sample_batches
from normvit.runs.folder import RunFolder
from normvit.serving.loading import load_run
from normvit.serving.scoring import score_predictor
from normvit.tasks.task import Task
from normvit_runtime.backends.onnx import MAX_BYTES, OnnxBackend
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError, require_extra
from normvit_runtime.files import atomic, checksum
from normvit_runtime.files.content import read_bytes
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
    nms_iou: float | None = None,
) -> dict[str, Any]:
    """Write a trained model as one ONNX file.

    Args:
        run: A run folder, or its `best/` folder.
        out: The file to write, ending in .onnx.
        last: Take the run's last checkpoint instead of its best model.
        int8: Quantize it, calibrating on training images.
        data: The data set for `int8`, by default the run's own.
        nms_iou: For boxes: the IoU of the graph's NMS, if not the head's own.

    Returns:
        `path`, `bytes`, and `error`, the float graph's largest difference from PyTorch. `int8` adds `float32` and
        `int8`: each one's score on the validation images, its bytes, and its milliseconds an image.
    """
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    from normvit.exporting import graph

    path = Path(out).expanduser()
    if is_exported(run):
        raise NormvitError(f"{run} is an ONNX file already. Give the run folder that it came from.")
    if data is not None and not int8:
        raise NormvitError("--data names the images that --int8 calibrates on. Add --int8, or leave it out.")
    _check_target(path)
    predictor = load_run(run, device="cpu", last=last, overrides=Overrides(nms_iou=nms_iou))
    card, exporter = predictor.task.card, predictor.task.exporter()
    dataset = evaluation.open_for(predictor.task, data or RunFolder(run).data()) if int8 else None
    validation = evaluation.for_evaluation(dataset, card, None, RunFolder(run))[0] if dataset else None
    with machine.explaining_memory("Export on a machine with more memory."):
        say(f"tracing {card.architecture}")
        traced, error = graph.checked_graph(predictor.model, exporter)
        result: dict[str, Any] = {"path": str(path), "error": error}
        say(f"ONNX Runtime agrees with PyTorch to {error:.0e}")
        content = traced.serialized()
        if dataset and validation:
            from normvit.exporting.quantize import quantize

            say("calibrating")
            small = quantize(
                traced, sample_batches(predictor.task, calibration_split(dataset, card), _CALIBRATION_IMAGES)
            ).serialized()
            result |= _compare(predictor.task, {"float32": content, "int8": small}, validation)
            content = small
    if not exporter.takes_any_size:
        warn(f"{card.architecture} runs at one size, so only the batch of this graph is dynamic")
    _check_target(path)
    atomic.write_bytes(path, content)
    return result | {"bytes": len(content)}


def _check_target(path: Path) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise NormvitError(f"--out must name a file that ends in .onnx, and {path} does not.")
    # An export's own checksum shows that we wrote it and that it is unedited, wherever it has been moved.
    content = read_bytes(path, MAX_BYTES) if os.path.exists(path) else b""
    if os.path.islink(path) or (content and not checksum.is_intact(content, if_unsealed=False)):
        raise NormvitError(
            f"{path} is a link, an edited export, or a file without normvit's checksum, and is left alone. "
            "Move it away, or give --out a new name."
        )


def _compare(task: Task, files: dict[str, bytes], images: Split) -> dict[str, Any]:
    """Return the score, size and speed of each graph."""
    say(f"scoring both on {len(images):,} images")
    models = {name: OnnxBackend(content, torch.get_num_threads()) for name, content in files.items()}
    example = next(sample_batches(task, images, _CALIBRATION_IMAGES))
    scores = {
        name: score_predictor(Predictor(task.pipeline, model), images, World(_CPU), workers=0).scores
        for name, model in models.items()
    }
    work: Any = {f"ONNX {name}": lambda model=model: model(example.numpy()) for name, model in models.items()}
    times = race(work, 2, _CPU)
    rows = {
        name: {task.metric: scores[name].figure(task.metric), "bytes": len(files[name]), "ms": times[f"ONNX {name}"]}
        for name in files
    }
    return {"metric": task.metric, "count": scores["int8"].count, **rows}

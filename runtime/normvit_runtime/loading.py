"""Opens an exported model file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from normvit_runtime.errors import NormvitError
from normvit_runtime.overrides import Overrides, Tile

if TYPE_CHECKING:
    from normvit_runtime.backends import Backend
    from normvit_runtime.predictor import Predictor
    from normvit_runtime.tasks.pipeline import Pipeline


def is_exported(path: str | os.PathLike[str]) -> bool:
    """Return whether a path names an exported file, and not a run folder."""
    return os.fspath(path).lower().endswith((".nvt", ".onnx")) and not os.path.isdir(os.path.expanduser(path))


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    tile: Tile = None,
    img_size: int | None = None,
    max_objects: int | None = None,
    nms_iou: float | None = None,
    precision: str = "fp32",
) -> "Predictor":
    """Open an exported model, to predict with.

    Args:
        path: A .nvt or .onnx file that `normvit export` wrote.
        threads: CPU threads to run the model on. The default is OMP_NUM_THREADS, or else every core.
        tile: For boxes and masks: cut each image into overlapping tiles of this side, in its own pixels. "none"
            runs it whole.
        img_size: The size that an image or a tile is run at, if not the one that the model was trained at.
        max_objects: For boxes: the most to find in an image. An ONNX file accepts only the one it was exported with.
        nms_iou: For boxes: the IoU above which the weaker of two is dropped. An ONNX file's is fixed too.
        precision: fp32 runs the file as it was written. bf16 runs a .nvt file's float32 products in bfloat16, on a CPU
            that has it. Those of an int8 file are few.
    """
    # Imported here so that `normvit --help`, which needs only this package's errors, starts quickly.
    from normvit_runtime.predictor import Predictor

    if threads is not None and threads < 1:
        raise NormvitError("threads must be at least 1.")
    file, overrides = Path(path).expanduser(), Overrides(tile, img_size, max_objects, nms_iou)
    if file.is_dir():
        raise NormvitError(f"{file} is a folder. Make a file of a run with `normvit export {file} --out model.nvt`.")
    is_onnx = file.suffix.lower() == ".onnx"
    if precision != "fp32" and (is_onnx or precision != "bf16"):
        raise NormvitError(
            "An exported file runs as it was written, or a .nvt file in bf16, so leave out --precision. For int8, give "
            "the run folder that it came from, or export that with --int8."
        )
    if is_onnx:
        return Predictor(*_load_onnx(file, threads, overrides))
    return Predictor(*_load_native(file, threads, overrides, precision == "bf16"))


def _load_native(path: Path, threads: int | None, overrides: Overrides, bfloat16: bool) -> tuple["Pipeline", "Backend"]:
    from normvit_runtime.backends.native import open_native
    from normvit_runtime.tasks.pipelines import pipeline_for

    card, backend = open_native(path, threads, bfloat16)
    pipeline = pipeline_for(card).overridden(overrides, backend.has_fixed_size)
    backend.max_objects, backend.nms_iou = overrides.max_objects, overrides.nms_iou
    return pipeline, backend


def _load_onnx(path: Path, threads: int | None, overrides: Overrides) -> tuple["Pipeline", "Backend"]:
    from normvit_runtime.backends.onnx import open_onnx
    from normvit_runtime.tasks.detection.pipeline import limit_of
    from normvit_runtime.tasks.pipelines import pipeline_for

    card, backend = open_onnx(path, threads)
    pipeline = pipeline_for(card).overridden(overrides, backend.has_fixed_size)
    if overrides.max_objects not in (None, limit_of(card)):
        raise NormvitError("An ONNX file's --max-objects is fixed. Export the run again with --max-objects.")
    if overrides.nms_iou not in (None, card.nms_iou):
        raise NormvitError("An ONNX file's --nms-iou is fixed. Export the run again with --nms-iou.")
    return pipeline, backend

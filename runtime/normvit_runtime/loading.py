"""Opens an exported model file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from normvit_runtime.errors import NormvitError
from normvit_runtime.overrides import Overrides, Tile

if TYPE_CHECKING:
    from normvit_runtime.predictor import Predictor


def is_exported(path: str | os.PathLike[str]) -> bool:
    """Return whether a path names an exported file, and not a run folder."""
    return os.fspath(path).lower().endswith(".onnx") and not os.path.isdir(os.path.expanduser(path))


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    tile: Tile = None,
    img_size: int | None = None,
    max_objects: int | None = None,
    nms_iou: float | None = None,
) -> "Predictor":
    """Open an exported model, to predict with.

    Args:
        path: A file that `normvit export` wrote.
        threads: CPU threads to run the model on. The default is OMP_NUM_THREADS, or else every core.
        tile: For boxes and masks: cut each image into overlapping tiles of this side, in its own pixels. "none"
            runs it whole.
        img_size: The size that an image or a tile is run at, if not the one that the model was trained at.
        max_objects: For boxes: the most to find in an image. An ONNX file accepts only the one it was exported with.
        nms_iou: For boxes: the IoU above which the weaker of two is dropped. It too is fixed at export.
    """
    # Imported here so that `normvit --help`, which needs only this package's errors, starts quickly.
    from normvit_runtime.backends.onnx import open_onnx
    from normvit_runtime.predictor import Predictor
    from normvit_runtime.tasks.pipelines import pipeline_for

    if threads is not None and threads < 1:
        raise NormvitError("threads must be at least 1.")
    card, backend = open_onnx(Path(path).expanduser(), threads)
    if max_objects not in (None, card.max_objects):
        raise NormvitError("An ONNX file's --max-objects is fixed. Give the run folder that it came from.")
    pipeline = pipeline_for(card).overridden(Overrides(tile, img_size, max_objects, nms_iou), backend.has_fixed_size)
    if nms_iou not in (None, card.nms_iou):
        raise NormvitError("An ONNX file's --nms-iou is fixed. Export the run again with --nms-iou.")
    return Predictor(pipeline, backend)

"""The options of `predict`, and the writers that they ask for."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypedDict

from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError, suggestion
from normvit_runtime.inputs.feed import Feed, Input
from normvit_runtime.result import Result
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.prediction import Prediction
from normvit_runtime.writers.coco import CocoResults
from normvit_runtime.writers.label_files import WRITERS
from normvit_runtime.writers.pictures import PictureFolder


class Options(TypedDict, total=False):
    """The keyword arguments of `Predictor.predict`, which documents them."""

    batch_size: int | None
    strict: bool
    min_score: float | None
    out: str | os.PathLike[str] | None
    coco: str | os.PathLike[str] | None
    image_ids: str | os.PathLike[str] | None
    yolo: str | os.PathLike[str] | None
    labelme: str | os.PathLike[str] | None


def check_options(options: Options, pipeline: Pipeline) -> None:
    """Raise if an option is unknown, or does not suit the model."""
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"predict has no option {name!r}.{suggestion(name, Options.__annotations__)}")
    pipeline.check_can_predict()
    kind, min_score, coco = pipeline.prediction, options.get("min_score"), options.get("coco")
    if min_score is not None and not 0 <= min_score <= 1:
        raise NormvitError("--min-score must be from 0 to 1.")
    if min_score is not None and not kind.has_min_score:
        warn(f"--min-score has no effect on a model for {pipeline.card.task}, which always gives its best answer")
    if (coco or options.get("image_ids")) and not (coco and kind.has_coco_results):
        raise NormvitError("--coco FILE is for detectors, and --image-ids goes with it.")
    if any(map(options.get, WRITERS)) and not kind.has_outlines:
        raise NormvitError("--yolo and --labelme write boxes and polygons, and this model gives none. Use --csv.")


@contextlib.contextmanager
def writing(options: Options, feed: Feed, pipeline: Pipeline) -> Iterator[Callable[[Input, Prediction], Result]]:
    """Check every output, then yield a function that applies `min_score` to a prediction and writes its files."""
    out, coco, ids = (_path(options.get(name)) for name in ("out", "coco", "image_ids"))
    card = pipeline.card
    label_folders = [make(path, card) for name, make in WRITERS.items() if (path := _path(options.get(name)))]
    coco_file = CocoResults(coco, ids, feed, card) if coco else None
    pictures = PictureFolder(out, feed, pipeline.prediction.has_mask) if out else None

    def write(entry: Input, prediction: Prediction) -> Result:
        if coco_file:
            coco_file.add(entry, prediction)
        prediction = prediction.above(options.get("min_score"))
        for labels in label_folders:
            labels.write(entry, prediction.outlines())
        if warning := prediction.warning():
            warn(f"{entry.path or entry.stem}: {warning}")
        files = pictures.write(entry, prediction) if pictures else {}
        return Result(entry.path, prediction, files=files, frame=entry.frame)

    with contextlib.closing(pictures) if pictures else contextlib.nullcontext():
        yield write
    if coco_file:
        coco_file.close()


def _path(name: Any) -> Path | None:
    return None if name is None else Path(name).expanduser()

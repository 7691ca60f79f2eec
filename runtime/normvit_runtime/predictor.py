"""A trained model with its class names and preprocessing."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from PIL import Image

from normvit_runtime.backends import Backend
from normvit_runtime.card import Card
from normvit_runtime.console import warn
from normvit_runtime.cores import usable_cores
from normvit_runtime.errors import NormvitError, OutOfMemory, UnreadableImage, suggestion
from normvit_runtime.inputs import expand, read_input
from normvit_runtime.prepared import Prepared, PreparedImages, SkippedImages
from normvit_runtime.result import Result
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.prediction import Prediction
from normvit_runtime.writers.label_files import WRITERS
from normvit_runtime.writers.prediction_files import CocoResults, PictureFolder


class Options(TypedDict, total=False):
    batch_size: int | None
    strict: bool
    min_score: float | None
    out: str | os.PathLike[str] | None
    coco: str | os.PathLike[str] | None
    image_ids: str | os.PathLike[str] | None
    yolo: str | os.PathLike[str] | None
    labelme: str | os.PathLike[str] | None


class Predictor:
    """A loaded model, as `load` returns it."""

    def __init__(self, pipeline: Pipeline, backend: Backend) -> None:
        self.pipeline, self.backend = pipeline, backend

    @property
    def card(self) -> Card:
        """The model's task, classes and preprocessing."""
        return self.pipeline.card

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def predict(self, images: Any, **options: Unpack[Options]) -> list[dict[str, Any]]:
        """One dict an image, in order. An unreadable image gives `path` and `error` alone.

        Args:
            images: A file, folder, glob, PIL image or array, or a list of them.
            **options: Any of these.
                batch_size: Images at once.
                strict: Raise at an unreadable image.
                min_score: Objects below this, by default 0.25, are left out of the results and overlays, but not of
                    the COCO file. For several labels, it stands in for each label's own threshold.
                out: A folder for overlays and masks.
                coco: A COCO result file to write.
                image_ids: The annotation file that gives those results' image ids.
                yolo: A new folder for YOLO labels and copies of the images.
                labelme: The same for LabelMe.
        """
        return list(self.stream(images, **options))

    def stream(self, images: Any, **options: Unpack[Options]) -> Iterator[dict[str, Any]]:
        """`predict`, yielding each result as its batch is done.

        Args:
            images: As for `predict`.
            **options: As for `predict`.
        """
        return (result.as_dict() for result in self.results(images, **options))

    def results(self, images: Any, **options: Unpack[Options]) -> Iterator[Result]:
        """`stream`, as records.

        Args:
            images: As for `predict`.
            **options: As for `predict`.
        """
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"predict has no option {name!r}.{suggestion(name, Options.__annotations__)}")
        self.pipeline.check_can_predict()
        items, least = expand(images), options.get("min_score")
        out, coco, ids = (_path(options.get(name)) for name in ("out", "coco", "image_ids"))
        if least is not None and not 0 <= least <= 1:
            raise NormvitError("--min-score must be from 0 to 1.")
        if least is not None and not self.pipeline.prediction.has_min_score:
            warn(f"--min-score has no effect on a model for {self.card.task}, which always gives its best answer")
        if (coco or ids) and not (coco and self.pipeline.prediction.has_coco_results):
            raise NormvitError("--coco FILE is for detectors, and --image-ids goes with it.")
        wanted = {writer: place for name, writer in WRITERS.items() if (place := _path(options.get(name)))}
        if wanted and not self.pipeline.prediction.has_outlines:
            raise NormvitError("--yolo and --labelme write boxes and polygons, and this model gives none. Use --csv.")
        label_folders = [writer(path, items, self.classes) for writer, path in wanted.items()]
        batches = self._batches(items, options.get("batch_size"), SkippedImages(options.get("strict", False)))
        coco_file = CocoResults(coco, ids, items) if coco else None
        folder = PictureFolder(out, items, self.card.decoding) if out else None
        for index, (image, prediction) in enumerate(self._predicted(batches)):
            path = image.key if isinstance(image.key, str) else None
            if prediction is None:
                yield Result(path, error=image.error)
                continue
            if coco_file:
                coco_file.add(index, prediction)
            prediction = prediction.above(least)
            for labels in label_folders:
                labels.write(index, prediction.outlines())
            if warning := prediction.warning():
                warn(f"{path or f'image {index}'}: {warning}")
            yield Result(path, prediction, files=folder.write(index, prediction) if folder else {})
        if coco_file:
            coco_file.close()

    def embed(self, images: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Each image's features, as float32 in (images, features). An unreadable image raises, to keep rows in order.

        Args:
            images: As for `predict`.
            batch_size: Images at once.
        """
        rows = []
        for batch in self._batches(expand(images), batch_size, None):
            if errors := [image.error for image in batch if image.error]:
                raise UnreadableImage(f"Cannot embed {errors[0]}. Mend it, or leave it out.")
            rows.append(self._embed_prepared([image.inputs for image in batch]))
        if not rows:
            raise NormvitError("There are no images to embed.")
        return np.concatenate(rows)

    def prediction_for(self, image: Image.Image) -> Prediction:
        """What `predict` would give for one image, as the task's own record.

        Args:
            image: Upright RGB.
        """
        return self._predict_prepared([self.pipeline.prepare(image)])[0].above(None)

    def _predicted(self, batches: Iterator[list[Prepared]]) -> Iterator[tuple[Prepared, Prediction | None]]:
        for batch in batches:
            predictions = iter(self._predict_prepared([image.inputs for image in batch if not image.error]))
            yield from ((image, None if image.error else next(predictions)) for image in batch)

    def _predict_prepared(self, inputs: list[Any]) -> list[Prediction]:
        try:
            return list(self.pipeline.predict(self.backend, inputs)) if inputs else []
        except MemoryError as error:
            raise OutOfMemory("Out of memory. Lower --batch-size.") from error

    def _embed_prepared(self, inputs: list[Any]) -> np.ndarray:
        raise NormvitError("An ONNX file gives its answers alone. Load the run that it came from to embed images.")

    def _batches(
        self, items: list[Any], size: int | None, unreadable: SkippedImages | None
    ) -> Iterator[list[Prepared]]:
        size = self.pipeline.batch_size if size is None else size
        if size < 1:
            raise NormvitError("--batch-size must be at least 1.")
        return _prepared_batches(self.pipeline, items, size, unreadable)


def _prepared_batches(
    pipeline: Pipeline, items: list[Any], size: int, unreadable: SkippedImages | None
) -> Iterator[list[Prepared]]:
    prepared = PreparedImages(
        lambda item: (read_input(item, pipeline.min_side, pipeline.card.decoding), None), pipeline.prepare
    )
    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        for start in range(0, len(items), size):
            part = items[start : start + size]
            # An open PIL image must not be decoded by two threads at once.
            each = pool.map if all(isinstance(item, str) for item in part) else map
            batch = list(each(prepared.one, part))
            if unreadable is not None:
                unreadable.note(image.error for image in batch if image.error)
            yield batch


def _path(name: Any) -> Path | None:
    return None if name is None else Path(name).expanduser()

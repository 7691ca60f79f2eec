"""A trained model with its class names and preprocessing."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from PIL import Image
from torch import nn

from normvit import host
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import Prepared, PreparedImages
from normvit.data.labels.dataset import Split
from normvit.engine import machine
from normvit.engine.scoring import Scored, SkippedImages, score
from normvit.engine.world import World
from normvit.inference import optimize
from normvit.tasks.task import Task
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError, UnreadableImage, suggestion
from normvit_runtime.inputs import expand, read_input
from normvit_runtime.result import Result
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
    """What `normvit.load` returns. `model` is the plain PyTorch module."""

    def __init__(self, task: Task, model: nn.Module, device: torch.device, precision: str = "fp32") -> None:
        self.task, self.model, self.device, self.precision = task, model, device, precision

    @property
    def classes(self) -> list[str]:
        return self.task.card.classes

    @cached_property
    def optimized(self) -> nn.Module:
        return optimize(self.model, self.precision)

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
        self.task.check_answers()
        items, least = expand(images), options.get("min_score")
        out, coco, ids = (_path(options.get(name)) for name in ("out", "coco", "image_ids"))
        if least is not None and not 0 <= least <= 1:
            raise NormvitError("--min-score must be from 0 to 1.")
        if least is not None and not self.task.prediction.has_min_score:
            warn(f"--min-score has no effect on a model for {self.task.card.task}, which always gives its best answer")
        if (coco or ids) and not (coco and self.task.prediction.has_coco_results):
            raise NormvitError("--coco FILE is for detectors, and --image-ids goes with it.")
        wanted = {writer: place for name, writer in WRITERS.items() if (place := _path(options.get(name)))}
        if wanted and not self.task.prediction.has_outlines:
            raise NormvitError("--yolo and --labelme write boxes and polygons, and this model gives none. Use --csv.")
        label_folders = [writer(path, items, self.classes) for writer, path in wanted.items()]
        batches = self._batches(items, options.get("batch_size"), SkippedImages(options.get("strict", False)))
        coco_file = CocoResults(coco, ids, items) if coco else None
        folder = PictureFolder(out, items, self.task.card.decoding) if out else None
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
        if next(self.model.parameters(), None) is None:
            raise NormvitError("An ONNX file gives its answers alone. Load the run that it came from to embed images.")
        rows = []
        for batch in self._batches(expand(images), batch_size, None):
            if errors := [image.error for image in batch if image.error]:
                raise UnreadableImage(f"Cannot embed {errors[0]}. Mend it, or leave it out.")
            rows.append(self.features([image.inputs for image in batch]))
        if not rows:
            raise NormvitError("There are no images to embed.")
        return np.concatenate(rows)

    def features(self, inputs: list[Any]) -> np.ndarray:
        """`embed`, of images that the task has prepared.

        Args:
            inputs: From `task.prepare`.
        """
        with machine.explaining_memory("Lower batch_size."), torch.inference_mode():
            return self.task.embed(self.optimized, inputs, self.device).float().cpu().numpy()

    def prediction_for(self, image: Image.Image) -> Prediction:
        """What `predict` would give for one image, as the task's own record.

        Args:
            image: Upright RGB.
        """
        return self._run([self.task.prepare(image)])[0].above(None)

    def score(
        self,
        images: Split,
        world: World,
        batch_size: int | None = None,
        workers: int | None = None,
        strict: bool = False,
    ) -> Scored:
        """The model's scores on labelled images.

        Args:
            images: Labelled with the indices of `classes`.
            world: The ranks that share the work.
            batch_size: Images at once.
            workers: Loader processes for each rank.
            strict: Raise at an unreadable image.
        """
        task = self.task
        workers = machine.default_workers(world.device) if workers is None else workers
        with machine.explaining_memory("Lower --batch-size."):
            read, size = Reader(images, task.min_side), batch_size or task.inference_batch
            scored = score(self.optimized, task, read, world, size, workers, SkippedImages(strict))
        assert scored is not None
        return scored

    def _predicted(self, batches: Iterator[list[Prepared]]) -> Iterator[tuple[Prepared, Prediction | None]]:
        for batch in batches:
            predictions = iter(self._run([image.inputs for image in batch if not image.error]))
            yield from ((image, None if image.error else next(predictions)) for image in batch)

    def _run(self, inputs: list[Any]) -> list[Prediction]:
        with machine.explaining_memory("Lower --batch-size."), torch.inference_mode():
            return list(self.task.predict(self.optimized, inputs, self.device)) if inputs else []

    def _batches(
        self, items: list[Any], size: int | None, unreadable: SkippedImages | None
    ) -> Iterator[list[Prepared]]:
        size = self.task.inference_batch if size is None else size
        if size < 1:
            raise NormvitError("--batch-size must be at least 1.")
        return _prepared_batches(self.task, items, size, unreadable)


def _prepared_batches(
    task: Task, items: list[Any], size: int, unreadable: SkippedImages | None
) -> Iterator[list[Prepared]]:
    prepared = PreparedImages(lambda item: (read_input(item, task.min_side, task.card.decoding), None), task.prepare)
    with ThreadPoolExecutor(min(host.cores(), 8)) as pool:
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

"""Opens a trained model and runs it on images."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

import torch
from torch import nn

from normvit import exporting
from normvit.data.batches.loader import PreparedImages, generators_restored
from normvit.data.inputs import expand, read_input
from normvit.engine import machine
from normvit.engine.scoring import Unreadable
from normvit.engine.world import pick_device
from normvit.errors import NormvitError, suggestion
from normvit.inference import optimize
from normvit.reporting.prediction_files import CocoResults, PictureFolder
from normvit.runs.folder import RunFolder
from normvit.tasks import Task, task_for

MIN_SCORE = 0.25


class Options(TypedDict, total=False):
    batch_size: int | None
    strict: bool
    # A detector's objects below this are left out of the results and the overlays, but not of the COCO file.
    min_score: float
    # A folder for overlays and index masks.
    out: str | os.PathLike[str] | None
    # A COCO result file to write, and the annotation file that gives its image ids.
    coco: str | os.PathLike[str] | None
    image_ids: str | os.PathLike[str] | None


class Predictor:
    """A trained model with its class names and preprocessing. `model` is the plain PyTorch module."""

    def __init__(self, task: Task, model: nn.Module, device: torch.device) -> None:
        self.task, self.model, self.device = task, model, device

    @property
    def classes(self) -> list[str]:
        return self.task.card.classes

    @cached_property
    def optimized(self) -> nn.Module:
        return optimize(self.model)

    def predict(self, images: Any, **options: Unpack[Options]) -> list[dict[str, Any]]:
        """One dict an image, in order. `images` is a file, folder, glob, PIL image or array, or a list of them.

        An unreadable image gives `path` and `error` alone, or raises under `strict`.
        """
        return list(self.stream(images, **options))

    def stream(self, images: Any, **options: Unpack[Options]) -> Iterator[dict[str, Any]]:
        """`predict`, yielding each result as its batch is done."""
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"predict has no option {name!r}.{suggestion(name, Options.__annotations__)}")
        card, items, least = self.task.card, expand(images), options.get("min_score", MIN_SCORE)
        out, coco, ids = (_path(options.get(name)) for name in ("out", "coco", "image_ids"))
        batch_size = self.task.inference_batch if (asked := options.get("batch_size")) is None else asked
        if batch_size < 1 or not 0 <= least <= 1:
            raise NormvitError("--batch-size must be at least 1, and --min-score from 0 to 1.")
        if (coco or ids) and not (coco and card.task == "detection"):
            raise NormvitError("--coco FILE is for detectors, and --image-ids goes with it.")
        results = CocoResults(coco, ids, items) if coco else None
        folder = PictureFolder(out, items, card) if out else None
        for index, result in enumerate(self._results(items, batch_size, options.get("strict", False))):
            if "objects" in result:
                if results:
                    results.add(index, result["objects"])
                result["objects"] = [entry for entry in result["objects"] if entry["score"] >= least]
            yield result | (folder.write(index, result) if folder and "error" not in result else {})
        if results:
            results.close()

    def _results(self, items: list[Any], size: int, strict: bool) -> Iterator[dict[str, Any]]:
        task, unreadable = self.task, Unreadable(strict)
        prepared = PreparedImages(lambda item: (read_input(item, task.enough), None), task.prepare)
        with ThreadPoolExecutor(min(machine.cores(), 8)) as pool:
            for start in range(0, len(items), size):
                part = items[start : start + size]
                # An open PIL image must not be decoded by two threads at once.
                each = pool.map if all(isinstance(item, str) for item in part) else map
                batch = list(each(prepared.one, part))
                unreadable.note(image.error for image in batch if image.error)
                good = [image.inputs for image in batch if not image.error]
                with machine.explaining_memory("Lower --batch-size."), torch.inference_mode():
                    predictions = iter(task.predict(self.optimized, good, self.device) if good else [])
                for image in batch:
                    found = {"error": image.error} if image.error else task.describe(next(predictions))
                    yield {"path": image.key if isinstance(image.key, str) else None, **found}


def _path(name: Any) -> Path | None:
    return None if name is None else Path(name).expanduser()


def is_exported(run: str | os.PathLike[str]) -> bool:
    return os.fspath(run).lower().endswith(".onnx") and not os.path.isdir(os.path.expanduser(run))


def load(run: str | os.PathLike[str], *, device: str = "auto", last: bool = False) -> Predictor:
    """Open a run's best model, or with `last` its last checkpoint. A `best/` folder or an ONNX file works alone."""
    if is_exported(run):
        exporting.require("onnxruntime")
        from normvit.exporting.runtime import open_exported

        if last or device not in ("auto", "cpu"):
            raise NormvitError("An ONNX file is one model, and runs here on the CPU. Leave out --last and --device.")
        card, model = open_exported(Path(run).expanduser())
        return Predictor(task_for(card), model, torch.device("cpu"))
    saved, chosen = RunFolder(run).open_model(last), pick_device(device)
    with generators_restored():
        return Predictor(task_for(saved.card), saved.build().to(chosen), chosen)

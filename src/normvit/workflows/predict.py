"""Opens a trained model and runs it on images."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import torch
from torch import nn

from normvit.data.inputs import expand, read_input
from normvit.data.loader import PreparedImages, generators_restored
from normvit.engine import machine
from normvit.engine.run_folder import RunFolder
from normvit.engine.scoring import Unreadable
from normvit.engine.world import pick_device
from normvit.errors import NormvitError
from normvit.inference import optimize
from normvit.tasks import Task, task_for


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

    def predict(self, images: Any, *, batch_size: int | None = None, strict: bool = False) -> list[dict[str, Any]]:
        """One dict an image, in order. `images` is a file, folder, glob, PIL image or array, or a list of them.

        An unreadable image gives `path` and `error` alone, or raises under `strict`.
        """
        return list(self.stream(images, batch_size=batch_size, strict=strict))

    def stream(self, images: Any, *, batch_size: int | None = None, strict: bool = False) -> Iterator[dict[str, Any]]:
        """`predict`, yielding each result as its batch is done."""
        if batch_size is not None and batch_size < 1:
            raise NormvitError("--batch-size must be at least 1.")
        task, items, unreadable = self.task, expand(images), Unreadable(strict)
        prepared = PreparedImages(lambda item: (read_input(item, task.enough), None), task.prepare)
        size = batch_size or task.inference_batch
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


def load(run: str | os.PathLike[str], *, device: str = "auto", last: bool = False) -> Predictor:
    """Open a run's best model, or with `last` its last checkpoint. A copied `best/` folder works alone."""
    saved, chosen = RunFolder(run).open_model(last), pick_device(device)
    with generators_restored():
        return Predictor(task_for(saved.card), saved.build().to(chosen), chosen)

"""Runs a .nvt file on the C++ kernels."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from normvit_runtime import kernels
from normvit_runtime.card import Card, parse_card
from normvit_runtime.cores import default_threads, is_forked
from normvit_runtime.errors import NormvitError, OutOfMemory
from normvit_runtime.files.content import parse_json

# In the order of nvt::Task.
_TASKS = ("classification", "multilabel", "segmentation", "detection")


def native_module() -> ModuleType:
    """Return the C++ extension for this CPU, or raise with the reason why there is none."""
    # By default an OpenMP thread spins for milliseconds at every step while another waits for a core, which makes a
    # model 30 times as slow on a busy machine. libgomp reads this only as it loads.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    module, reason = kernels.load_best()
    if module is None:
        raise NormvitError(f"A .nvt file needs the CPU kernels, but {reason}. An .onnx file runs without them.")
    return module


class NativeBackend:
    """A `Backend` for a .nvt file's path or bytes. It takes RGB bytes in (batch, height, width, 3).

    It can be pickled, shared by threads, and used in a forked child, where it runs on one thread. With `bfloat16`,
    its float32 products run in bfloat16.
    """

    # For a detector, in place of the file's own.
    max_objects: int | None = None
    nms_iou: float | None = None

    def __init__(self, source: Path | bytes, threads: int | None = None, bfloat16: bool = False) -> None:
        module, self.threads = native_module(), min(threads or default_threads(), 1024)
        self.bfloat16 = bfloat16
        if bfloat16:
            kernels.require_bfloat16(module.inference)
        name = source if isinstance(source, Path) else "The .nvt file"
        try:
            if isinstance(source, Path):
                self.model = module.open_model(os.fsencode(source), bfloat16)
            else:
                self.model = module.parse_model(source, bfloat16)
        except RuntimeError as fault:
            raise NormvitError(f"{name} {fault}") from None
        except MemoryError:
            raise OutOfMemory(f"{name} does not fit in memory. Export it with --int8.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        limits = {"max_objects": self.max_objects, "nms_iou": self.nms_iou}
        return type(self), (self.model.content, self.threads, self.bfloat16), limits

    @property
    def has_fixed_size(self) -> bool:
        """Whether the model takes images of one size only."""
        return self.model.has_fixed_size

    def __call__(self, pixels: np.ndarray, min_score: float | None = None) -> dict[str, np.ndarray]:
        pixels, threads = np.ascontiguousarray(pixels), 1 if is_forked() else self.threads
        try:
            outputs = self.model.run(pixels, threads, self.max_objects, self.nms_iou, min_score)
        except ValueError as fault:
            height, width = pixels.shape[1:3]
            raise NormvitError(f"The model cannot run at {width} x {height} px: {fault}. Change --img-size.") from None
        # A segmenter's logits stay channels-last in memory.
        return {name: np.moveaxis(x, -1, 1) if (name, x.ndim) == ("logits", 4) else x for name, x in outputs.items()}


def open_native(path: Path, threads: int | None = None, bfloat16: bool = False) -> tuple[Card, NativeBackend]:
    """Verify a .nvt file, and return its `Card` (task, classes, preprocessing) and a backend to run it."""
    backend = NativeBackend(path, threads, bfloat16)
    card = parse_card(parse_json(backend.model.card_text, path), path)
    if (card.task, len(card.classes)) != (_TASKS[backend.model.task], backend.model.classes):
        raise NormvitError(f"{path} is damaged: its card does not match its layers. Export it again.")
    return card, backend

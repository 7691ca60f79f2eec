"""The two formats that `export` writes. Making one builds the float32 file, and checks it against PyTorch."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from normvit.exporting import agreement, nvt_file
from normvit.tasks.task import Task
from normvit_runtime.backends import Backend
from normvit_runtime.backends.native import NativeBackend, native_module
from normvit_runtime.backends.onnx import MAX_BYTES, OnnxBackend
from normvit_runtime.console import say
from normvit_runtime.errors import require_extra
from normvit_runtime.files import checksum
from normvit_runtime.files.content import read_bytes


class Format(Protocol):
    """One model in one format."""

    # What runs the file, for messages.
    runtime: ClassVar[str]
    # Whether int8 cannot do without images.
    needs_calibration: ClassVar[bool]
    # The float32 file, and its largest difference from PyTorch.
    content: bytes
    error: float
    takes_any_size: bool

    def __init__(self, task: Task, model: nn.Module) -> None: ...

    @staticmethod
    def check_installed() -> None:
        """Raise if something that writes or runs such a file is missing."""

    @staticmethod
    def is_replaceable(path: Path) -> bool:
        """Return whether an existing file is an export of ours that holds no one's edits."""

    def int8(self, calibration: Iterable[Tensor] | None) -> bytes:
        """Return the int8 file, calibrated on batches of normalized images."""

    def backend(self, content: bytes) -> Backend:
        """Return what runs a file."""

    def backend_input(self, images: Tensor) -> np.ndarray:
        """Return normalized images as that backend takes them."""


class Nvt:
    """Native steps, which normvit's own runtime runs. A model that has none raises `CannotFuse`."""

    runtime: ClassVar[str] = "the native runtime"
    needs_calibration: ClassVar[bool] = False

    def __init__(self, task: Task, model: nn.Module) -> None:
        self.exporter = task.native_exporter_type(task.card, model)
        self.takes_any_size = self.exporter.takes_any_size
        self.content, self.error = self.exporter.float32()

    @staticmethod
    def check_installed() -> None:
        native_module()

    @staticmethod
    def is_replaceable(path: Path) -> bool:
        with contextlib.suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    return file.read(len(nvt_file.MAGIC)) == nvt_file.MAGIC
        return False

    def int8(self, calibration: Iterable[Tensor] | None) -> bytes:
        return self.exporter.int8(calibration)

    def backend(self, content: bytes) -> Backend:
        return NativeBackend(content, torch.get_num_threads())

    def backend_input(self, images: Tensor) -> np.ndarray:
        return agreement.as_pixels(images, self.exporter.card.preprocessing)


class Onnx:
    """A traced graph, which any ONNX runtime runs."""

    runtime: ClassVar[str] = "ONNX Runtime"
    needs_calibration: ClassVar[bool] = True

    def __init__(self, task: Task, model: nn.Module) -> None:
        from normvit.exporting.graph import checked_graph

        exporter = task.exporter()
        say(f"tracing {task.card.architecture}")
        self.graph, self.error = checked_graph(model, exporter)
        self.content, self.takes_any_size = self.graph.serialized(), exporter.takes_any_size

    @staticmethod
    def check_installed() -> None:
        require_extra("onnx", "onnx", "onnxruntime", "onnxscript")

    @staticmethod
    def is_replaceable(path: Path) -> bool:
        # An export's own checksum shows that we wrote it and that it is unedited, wherever it has been moved.
        return checksum.is_intact(read_bytes(path, MAX_BYTES), if_unsealed=False)

    def int8(self, calibration: Iterable[Tensor] | None) -> bytes:
        from normvit.exporting.quantize import quantize

        return quantize(self.graph, calibration or ()).serialized()

    def backend(self, content: bytes) -> Backend:
        return OnnxBackend(content, torch.get_num_threads())

    def backend_input(self, images: Tensor) -> np.ndarray:
        return images.numpy()


# By suffix.
FORMATS: dict[str, type[Format]] = {".nvt": Nvt, ".onnx": Onnx}

"""Runs an ONNX file in ONNX Runtime, and reads the model's task, classes and preprocessing from its metadata."""

import ctypes
import json
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from normvit_runtime.card import Card, parse_card
from normvit_runtime.cores import default_threads
from normvit_runtime.errors import NormvitError, require_extra
from normvit_runtime.files import checksum
from normvit_runtime.files.content import read_bytes

# The most that protobuf can hold.
MAX_BYTES = 2 << 30
_LOG_FATAL_ERRORS_ONLY = 4
_sessions_in_use: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _keep_sessions_for_ever() -> None:
    """Stop a forked child from freeing its parent's sessions, even at exit: it would wait for their missing threads."""
    for session in _sessions_in_use:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_sessions_for_ever)


class OnnxBackend:
    """A `Backend` for a serialized ONNX graph. It can be pickled, and used in a forked child."""

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        self.graph, self.threads = graph, threads
        # By process id. A forked child has none of its parent's threads, so it needs a session of its own.
        self._sessions: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.graph, self.threads)

    @property
    def session(self) -> Any:
        """This process's ONNX Runtime session."""
        # ONNX Runtime reads this on import. Its telemetry thread would abort a forked child as that exits.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        if os.getpid() not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self.threads or default_threads()
            options.log_severity_level = _LOG_FATAL_ERRORS_ONLY
            self._sessions[os.getpid()] = onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])
            _sessions_in_use.add(self._sessions[os.getpid()])
        return self._sessions[os.getpid()]

    @property
    def has_fixed_size(self) -> bool:
        """Whether the graph takes images of one size only."""
        return isinstance(self.session.get_inputs()[0].shape[-1], int)

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        values = self.session.run(None, {"images": np.ascontiguousarray(images)})
        return {output.name: value for output, value in zip(self.session.get_outputs(), values, strict=True)}


def open_onnx(path: Path, threads: int | None = None) -> tuple[Card, OnnxBackend]:
    """Verify an exported ONNX file, and return its `Card` (task, classes, preprocessing) and a backend to run it."""
    require_extra("onnx", "onnxruntime")
    content = read_bytes(path, MAX_BYTES)
    try:
        backend = OnnxBackend(content, threads)
        document = json.loads(backend.session.get_modelmeta().custom_metadata_map.get("normvit", "null"))
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime has a class for each status code.
        raise NormvitError(f"{path} is damaged, or is not an ONNX file. Export it again.") from error
    if not checksum.is_intact(backend.graph):
        raise NormvitError(
            f"{path} is damaged: its checksum does not match. Delete it and export it again. If you changed the graph "
            "on purpose, take `checksum` out of its metadata."
        )
    if document is None:
        raise NormvitError(f"{path} names no classes or preprocessing. Give a file that `normvit export` wrote.")
    return parse_card(document, path), backend

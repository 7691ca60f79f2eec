"""Reads the ONNX file of a YOLO detector that the user gives. Ultralytics is AGPL, so it is no dependency of ours."""

import os
from pathlib import Path
from typing import NamedTuple

from normvit_runtime.errors import NormvitError, require_extra

_USUAL_SIDE = 320


class Yolo(NamedTuple):
    """A detector's graph for one square image."""

    name: str
    graph: bytes
    side: int


def read_yolo(file: str | os.PathLike[str]) -> Yolo:
    """Read an ONNX file, and fix its input's size if that is free, as runtimes are fastest with a fixed one."""
    require_extra("bench", "onnx")
    import onnx

    path = Path(file).expanduser()
    remedy = f"Give --yolo a float32 ONNX file for one square RGB image, such as of {_USUAL_SIDE} px."
    try:
        model = onnx.load(path, format="protobuf")
        tensor = model.graph.input[0].type.tensor_type
    except Exception as error:  # The system, protobuf and onnx each have their own.
        raise NormvitError(f"{path} cannot be read as an ONNX file. {remedy}") from error
    given = [axis.dim_value for axis in tensor.shape.dim]
    side = given[-1] if given and given[-1] > 0 else _USUAL_SIDE
    shape = [1, 3, side, side]
    fits = len(given) == 4 and all(size <= 0 or size == wanted for size, wanted in zip(given, shape, strict=True))
    if not fits or tensor.elem_type != onnx.TensorProto.FLOAT:
        raise NormvitError(f"{path} takes another input. {remedy}")
    for axis, size in zip(tensor.shape.dim, shape, strict=True):
        axis.dim_value = size
    return Yolo(path.name, model.SerializeToString(), side)

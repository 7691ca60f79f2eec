"""Turns a detector into an ONNX graph.

A detector's varying number of objects is traced with the TorchScript exporter, one image at a time. A Loop around that
graph gives it a batch, and keeps each image's result free of the others'.
"""

import io
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from normvit.exporting.tracing import INPUT_AXES, OPSET, exporter
from normvit.tasks.detection.heads import DetectionHead
from normvit_runtime.tasks.detection.pipeline import USUAL_FLOOR


def _outputs(head: DetectionHead) -> dict[str, tuple[int, list[int]]]:
    """Return each output's ONNX type, and its shape for one object."""
    outputs = {"boxes": (TensorProto.FLOAT, [4]), "scores": (TensorProto.FLOAT, []), "labels": (TensorProto.INT64, [])}
    return {**outputs, "masks": (TensorProto.FLOAT, [head.mask_size] * 2)} if head.mask_size else {**outputs}


class OneImage(nn.Module):
    """A detector for one image, whose outputs are padded with zeros to `max_objects` rows."""

    def __init__(self, head: DetectionHead, model: nn.Module) -> None:
        super().__init__()
        self.head, self.model = head, model

    def forward(self, image: Tensor, min_score: Tensor) -> tuple[Tensor, ...]:
        found, limit = self.head.detect(self.model, image, min_score), self.head.max_objects
        return tuple(
            torch.cat([found[name], torch.zeros(limit, *shape, dtype=found[name].dtype)])[:limit]
            for name, (_, shape) in _outputs(self.head).items()
        )


def one_image_graph(head: DetectionHead, model: nn.Module, example: Tensor) -> onnx.ModelProto:
    """Trace a detector on one image. Its score threshold is stored as the initializer `min_score`."""
    buffer: Any = io.BytesIO()
    with exporter():
        # At a threshold of 0 there are always objects, so the trace takes the branches that handle them.
        torch.onnx.export(
            OneImage(head, model).eval(),
            (example, torch.tensor(0.0)),
            buffer,
            input_names=["image", "min_score"],
            output_names=[f"image_{name}" for name in _outputs(head)],
            dynamic_axes={"image": {1: "height", 2: "width"}},
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(buffer.getvalue())
    del graph.graph.input[1]
    graph.graph.initializer.append(_min_score(USUAL_FLOOR))
    return graph


def with_min_score(one_image: onnx.ModelProto, value: float) -> onnx.ModelProto:
    """Return a copy of a one-image graph with another score threshold."""
    changed = onnx.ModelProto()
    changed.CopyFrom(one_image)
    next(tensor for tensor in changed.graph.initializer if tensor.name == "min_score").CopyFrom(_min_score(value))
    return changed


def _min_score(value: float) -> TensorProto:
    return numpy_helper.from_array(np.array(value, np.float32), "min_score")


def batched(head: DetectionHead, one_image: onnx.ModelProto) -> onnx.ModelProto:
    """Loop a one-image graph over `images`. Each output is (batch, max objects, ...)."""
    inner, value = one_image.graph, helper.make_tensor_value_info
    kinds, limit = _outputs(head), head.max_objects
    body = helper.make_graph(
        [
            helper.make_node("Gather", ["images", "turn"], ["image"], axis=0),
            helper.make_node("Identity", ["going"], ["still_going"]),
            *inner.node,
        ],
        "one_image",
        [value("turn", TensorProto.INT64, []), value("going", TensorProto.BOOL, [])],
        [value("still_going", TensorProto.BOOL, [])]
        + [value(f"image_{name}", kind, [limit, *shape]) for name, (kind, shape) in kinds.items()],
        inner.initializer,
    )
    graph = helper.make_graph(
        [
            helper.make_node("Shape", ["images"], ["batch_shape"], end=1),
            helper.make_node("Squeeze", ["batch_shape"], ["batch_size"]),
            helper.make_node("Loop", ["batch_size", ""], list(kinds), body=body),
        ],
        "detector",
        [value("images", TensorProto.FLOAT, [INPUT_AXES.get(axis, 3) for axis in range(4)])],
        [value(name, kind, ["batch", limit, *shape]) for name, (kind, shape) in kinds.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=one_image.ir_version)

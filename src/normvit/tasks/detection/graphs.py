"""Turns a detector into an ONNX graph.

torchvision's detectors trace only with the TorchScript exporter, and one image at a time. A Loop around that graph
gives it a batch, and keeps each image's result free of the others'.
"""

import io
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from normvit.exporting.tracing import INPUT_AXES, OPSET, exporter
from normvit.tasks.detection.models import first_label

_OUTPUTS = {
    "boxes": (TensorProto.FLOAT, [4]),
    "scores": (TensorProto.FLOAT, []),
    "labels": (TensorProto.INT64, []),
    "masks": (TensorProto.FLOAT, [28, 28]),
}


def thresholding(model: Any) -> Any:
    """The part of a detector that holds `score_thresh`."""
    return getattr(model, "roi_heads", model)


class OneImage(nn.Module):
    """Gives a row for each object that the model may find, best first. Those past the last object are zero."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, min_score: Tensor) -> tuple[Tensor, ...]:
        part = thresholding(self.model)
        limit, before, part.score_thresh = part.detections_per_img, part.score_thresh, min_score
        try:
            found = self.model([image])[0]
        finally:
            part.score_thresh = before
        found["labels"] = found["labels"] - first_label(self.model)
        if "masks" in found:
            found["masks"] = found["masks"][:, 0]
        return tuple(
            torch.cat([found[name], torch.zeros(limit, *shape, dtype=found[name].dtype)])[:limit]
            for name, (_, shape) in _OUTPUTS.items()
            if name in found
        )


def one_image_graph(model: nn.Module, example: Tensor, with_masks: bool) -> onnx.ModelProto:
    buffer, outputs = io.BytesIO(), [f"image_{name}" for name in _OUTPUTS if with_masks or name != "masks"]
    file: Any = buffer
    with exporter():
        # At a threshold of 0 there are always objects, so the trace takes the branches that handle them.
        torch.onnx.export(
            OneImage(model).eval(),
            (example, torch.tensor(0.0)),
            file,
            input_names=["image", "min_score"],
            output_names=outputs,
            dynamic_axes={"image": {1: "height", 2: "width"}},
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(buffer.getvalue())
    del graph.graph.input[1]
    graph.graph.initializer.append(_min_score(thresholding(model).score_thresh))
    return graph


def with_min_score(one_image: onnx.ModelProto, value: float) -> onnx.ModelProto:
    changed = onnx.ModelProto()
    changed.CopyFrom(one_image)
    next(tensor for tensor in changed.graph.initializer if tensor.name == "min_score").CopyFrom(_min_score(value))
    return changed


def _min_score(value: float) -> TensorProto:
    return numpy_helper.from_array(np.array(value, np.float32), "min_score")


def batched(one_image: onnx.ModelProto, limit: int) -> onnx.ModelProto:
    """`images` in; `boxes`, `scores`, `labels` and any `masks` out, each (batch, limit, ...)."""
    inner, value = one_image.graph, helper.make_tensor_value_info
    kinds = {name: kind for (name, kind), _ in zip(_OUTPUTS.items(), inner.output, strict=False)}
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

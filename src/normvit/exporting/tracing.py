"""Turns a model that gives logits into an ONNX graph."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from normvit_runtime.errors import NormvitError

OPSET = 18
INPUT_AXES = {0: "batch", 2: "height", 3: "width"}


def logits_graph(model: nn.Module, example: Tensor, free_axes: tuple[int, ...], by_trace: bool) -> onnx.ModelProto:
    """Return a graph from `images` to `logits`. `by_trace` picks TorchScript over the slower torch.export."""
    buffer: Any = io.BytesIO()
    options: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"], "opset_version": OPSET}
    with exporter():
        if by_trace:
            axes = {"images": {axis: INPUT_AXES[axis] for axis in free_axes}}
            torch.onnx.export(model.eval(), (example,), buffer, dynamic_axes=axes, dynamo=False, **options)
            graph = onnx.load_from_string(buffer.getvalue())
        else:
            shapes = (dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC),)
            program: Any = torch.onnx.export(model.eval(), (example,), dynamic_shapes=shapes, dynamo=True, **options)
            graph = program.model_proto
    # These hold stack traces, with the paths of this machine, and shapes in the exporter's own symbols.
    for part in (graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output):
        del part.metadata_props[:]
    del graph.graph.value_info[:]
    with torch.no_grad():
        shapes_of = {"images": example.shape, "logits": model(example).shape}
    for value in (*graph.graph.input, *graph.graph.output):
        shape = [INPUT_AXES[axis] if axis in free_axes else side for axis, side in enumerate(shapes_of[value.name])]
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape))
    return graph


@contextlib.contextmanager
def exporter() -> Iterator[None]:
    """Silence torch's exporters, and turn their failures into NormvitError."""
    before, noise = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(noise), contextlib.redirect_stderr(noise):
            warnings.simplefilter("ignore")
            yield
    except MemoryError:
        raise
    except Exception as error:  # Tracing runs a model's own code, which may raise anything.
        reason = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0][:300]
        raise NormvitError(
            f"torch {torch.__version__} cannot export this model, so nothing was written: {reason} "
            "Its best/ folder still runs through normvit.load."
        ) from error
    finally:
        logging.disable(before)

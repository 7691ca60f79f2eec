"""Static 8-bit quantization of a graph's matrix products and dense convolutions, by ONNX Runtime's quantizer."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from torch import Tensor

from normvit.exporting.graph import Graph


class Feeds(CalibrationDataReader):
    """Gives calibration inputs to ONNX Runtime's quantizer."""

    def __init__(self, feeds: Iterable[dict[str, Any]]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Any:
        return next(self.feeds, None)


def quantize(graph: Graph, images: Iterable[Tensor]) -> Graph:
    """Return the graph in int8, calibrated on `images`, which are batches of one."""
    before, handlers = logging.root.manager.disable, logging.root.handlers[:]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph.core, source)
        logging.disable(logging.WARNING)
        try:
            quantize_static(
                source,
                target,
                Feeds(map(graph.feed, images)),
                QuantFormat.QDQ,
                op_types_to_quantize=["MatMul", "Conv"],
                nodes_to_quantize=_layers(graph.core.graph, graph.exporter.float_nodes),
                per_channel=True,
                # Weights get 7 bits, or x86 CPUs without VNNI would overflow their 16-bit sums.
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"], "CalibMovingAverage": False},
            )
        finally:
            logging.disable(before)
            # The quantizer gives the root logger a handler, which would print all later messages a second way.
            logging.root.handlers[:] = handlers
        return Graph(graph.exporter, onnx.load(target))


def _layers(graph: onnx.GraphProto, float_nodes: tuple[str, ...]) -> list[str]:
    """Return the names of the nodes to quantize."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    # A square, such as StarReLU's output, spans too wide a range for 8 bits.
    squares = {node.output[0] for node in graph.node if node.op_type == "Mul" and node.input[0] == node.input[1]}
    names = []
    for node in graph.node:
        if node.op_type not in ("MatMul", "Conv") or node.input[1] not in weights:
            continue
        # Depthwise filters, and a first layer on RGB, hold few weights and lose the most.
        narrow = node.op_type == "Conv" and weights[node.input[1]].dims[1] <= 3
        excluded = any(part in node.name for part in float_nodes)
        if not (narrow or excluded or node.input[0] in squares):
            names.append(node.name)
    return names

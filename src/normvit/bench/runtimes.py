"""Runs a model in ONNX Runtime and OpenVINO, in float32 and int8, for the benchmark. Both are optional."""

import contextlib
import importlib.util
import io
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from normvit.bench.race import Work
from normvit_runtime.backends.onnx import OnnxBackend
from normvit_runtime.console import warn


class Runtime(NamedTuple):
    """One runtime in one precision, the packages that it needs, and how to load a model into it."""

    label: str
    precision: str
    packages: tuple[str, ...]
    # Takes an ONNX file and its input. Returns the call to time, or None if this CPU cannot run it.
    prepare: Callable[[Path, Tensor], Work | None]


def turn_off_telemetry() -> None:
    """Stop ONNX Runtime, OpenVINO and NNCF from sending telemetry. Call it before importing any of them."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None  # They send nothing when this import fails.


def is_installed(*packages: str) -> bool:
    return all(importlib.util.find_spec(package) for package in packages)


def in_runtimes(name: str, model: nn.Module, x: Tensor, precisions: tuple[str, ...]) -> dict[str, dict[str, Work]]:
    """Return a call of the model on x in each installed runtime, by precision and label."""
    if not is_installed("onnx"):
        warn("ONNX Runtime and OpenVINO are left out: install normvit's onnx and bench extras")
        return {precision: {} for precision in precisions}
    turn_off_telemetry()
    from normvit.exporting.tracing import logits_graph

    graph = logits_graph(model, x.contiguous(), (), by_trace=True).SerializeToString()
    return graph_in_runtimes(name, graph, x, precisions)


def graph_in_runtimes(name: str, graph: bytes, x: Tensor, precisions: tuple[str, ...]) -> dict[str, dict[str, Work]]:
    """Do as `in_runtimes` does, for a serialized ONNX graph."""
    found: dict[str, dict[str, Work]] = {precision: {} for precision in precisions}
    turn_off_telemetry()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path, x = Path(folder, "float.onnx"), x.contiguous()
        path.write_bytes(graph)
        for runtime in (runtime for runtime in RUNTIMES if runtime.precision in precisions):
            label = f"{name} in {runtime.label}"
            if not is_installed(*runtime.packages):
                warn(f"{label} is left out: pip install {' '.join(runtime.packages)}")
                continue
            try:
                with _silenced():
                    if work := runtime.prepare(path, x):
                        work()
                        found[runtime.precision][label] = work
            except Exception as error:  # Each runtime has its own exceptions, and the others can still run.
                warn(f"{label} is left out: {(str(error).strip() or type(error).__name__).splitlines()[0]}")
    return found


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Hide the quantizers' logs, and the progress bars that they draw on stdout."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def onnx_runtime_call(graph: bytes, x: Tensor) -> Work:
    """Return a call that runs a serialized graph on x in ONNX Runtime, with as many threads as torch has."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = OnnxBackend(graph, torch.get_num_threads()).session
    return partial(session.run, None, {session.get_inputs()[0].name: x.contiguous().numpy()})


def _onnx_runtime(path: Path, x: Tensor) -> Work:
    return onnx_runtime_call(path.read_bytes(), x)


def _onnx_runtime_dynamic(path: Path, x: Tensor) -> Work:
    from onnxruntime.quantization import quantize_dynamic

    # Its dynamic convolutions are slower than its float ones.
    quantize_dynamic(path, target := path.with_stem("dynamic"), ["MatMul", "Gemm"])
    return _onnx_runtime(target, x)


def _onnx_runtime_static(path: Path, x: Tensor) -> Work:
    from onnxruntime.quantization import QuantType, quantize_static

    from normvit.exporting.quantize import Feeds

    target, feeds = path.with_stem("static"), Feeds([{"images": x.numpy()}])
    quantize_static(
        path, target, feeds, op_types_to_quantize=["MatMul", "Gemm", "Conv"], activation_type=QuantType.QUInt8
    )
    return _onnx_runtime(target, x)


def _openvino(path: Path, x: Tensor, floats: str, int8: bool = False) -> Work | None:
    """Return a call in OpenVINO, or None if the CPU lacks `floats`: the type of whatever is not int8."""
    import openvino

    core = openvino.Core()
    if floats == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return None
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": floats,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
        # Pinning would also bind this thread, on which the other runtimes are timed.
        "ENABLE_CPU_PINNING": False,
    }
    model = core.read_model(_quantized_by_nncf(path, x) if int8 else path)
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, [x.numpy()], share_inputs=True, share_outputs=True)


def _quantized_by_nncf(path: Path, x: Tensor) -> Path:
    """Quantize a model with NNCF and return its path. Only speed matters, so one image calibrates it."""
    import nncf
    import openvino

    if not (target := path.with_name("int8.xml")).exists():
        model = openvino.Core().read_model(path)
        attends = any(node.get_type_name() == "Softmax" for node in model.get_ops())
        skipped = nncf.AdvancedQuantizationParameters(
            disable_bias_correction=True, smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(-1, -1)
        )
        kind = nncf.ModelType.TRANSFORMER if attends else None
        model = nncf.quantize(
            model, nncf.Dataset([x.numpy()]), subset_size=1, model_type=kind, advanced_parameters=skipped
        )
        openvino.save_model(model, target, compress_to_fp16=False)
    return target


RUNTIMES = (
    Runtime("ONNX Runtime", "fp32", ("onnxruntime",), _onnx_runtime),
    Runtime("OpenVINO", "fp32", ("openvino",), partial(_openvino, floats="f32")),
    Runtime("OpenVINO, bfloat16", "bf16", ("openvino",), partial(_openvino, floats="bf16")),
    Runtime("ONNX Runtime, dynamic int8", "int8", ("onnxruntime",), _onnx_runtime_dynamic),
    Runtime("ONNX Runtime, static int8", "int8", ("onnxruntime",), _onnx_runtime_static),
    Runtime("OpenVINO, int8", "int8", ("openvino", "nncf"), partial(_openvino, floats="f32", int8=True)),
    Runtime("OpenVINO, int8 and bfloat16", "int8", ("openvino", "nncf"), partial(_openvino, floats="bf16", int8=True)),
)

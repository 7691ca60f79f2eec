"""Benchmarks our models against timm models of the same size."""

import json
import os
from collections.abc import Sequence
from typing import Any

import torch

from normvit.bench.cases import CASES, Bench
from normvit.bench.shipped import SHIPPED_CASES, ShippedBench
from normvit.bench.yolo import read_yolo
from normvit.engine.machine import explaining_memory
from normvit.engine.world import pick_device
from normvit.host import cpu_name
from normvit.inference.convert import PRECISIONS
from normvit.ops import cpu
from normvit.ops.dispatch import describe_backend
from normvit.plots import bench as plot
from normvit.plots.style import png
from normvit.workflows.models import PAPER_TOP1
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError, suggestion
from normvit_runtime.files.outputs import OutputFolder

ALL_CASES = (*SHIPPED_CASES, *CASES)


def bench(
    out: str | os.PathLike[str] | None = None,
    *,
    cases: Sequence[str] = ALL_CASES,
    models: Sequence[str] = ("mvformer_t", "vibid_s"),
    device: str = "cpu",
    threads: int | None = None,
    img_size: int = 224,
    sizes: Sequence[int] = (224, 384, 512, 768),
    seconds: float = 10,
    quick: bool = False,
    precision: str = "fp32",
    yolo: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Measure the speed and memory of our models beside their peers: timm models of the same size.

    Args:
        out: A folder for bench.json and bench.png.
        cases: Any of defaults, photo, mvn, latency, runtimes, training, memory and sweep.
        models: The names of our models to measure. `defaults` and `photo` have their own models and sizes.
        device: cpu or cuda.
        threads: By default, torch's own choice.
        img_size: The images' side.
        sizes: The sides of the sweep. ViBid is also timed against the runtimes at the largest.
        seconds: About how long each comparison runs.
        quick: Fewer rounds, and no torch.compile, ONNX Runtime or OpenVINO.
        precision: fp32, bf16 or int8, for our optimized models in latency and sweep. `runtimes` times all.
        yolo: A YOLO detector's ONNX file, for the default detector to race in `defaults`.

    Returns:
        `machine` and `rows`. A row's `ratio` is its baseline's value over its own, so above 1 is better.
    """
    for asked, known in ((cases, ALL_CASES), (models, PAPER_TOP1), ([precision], PRECISIONS)):
        for name in set(asked) - set(known):
            raise NormvitError(f"Cannot benchmark {name!r}.{suggestion(name, known)} Choose from {', '.join(known)}.")
    if any(side < 32 or side % 16 for side in (img_size, *sizes)) or (threads is not None and threads < 1):
        raise NormvitError("Image sizes must be multiples of 16, at least 32, and --threads at least 1.")
    folder = None if out is None else OutputFolder(out)
    if folder:
        folder.check(["bench.json", "bench.png"])
    chosen, before = pick_device(device), torch.get_num_threads()
    suite = Bench(
        chosen, tuple(models), img_size, tuple(sizes), seconds / 4 if quick else seconds, not quick, precision
    )
    shipped = ShippedBench(suite.seconds, not quick, None if yolo is None else read_yolo(yolo))
    rows = []
    try:
        torch.set_num_threads(threads or before)
        report: dict[str, Any] = {"machine": _describe(chosen)}
        for case in cases:
            if case in SHIPPED_CASES and (chosen.type != "cpu" or cpu.kernels is None):
                warn(f"{case} is left out: it runs only on the CPU kernels")
                continue
            say(f"measuring {case}")
            with explaining_memory("Choose smaller --sizes or --models."):
                for result in getattr(shipped if case in SHIPPED_CASES else suite, case)():
                    shared = {key: getattr(result, key) for key in ("case", "side", "unit", "baseline")}
                    baseline = result.values[result.baseline]
                    for name, value in result.values.items():
                        rows.append(shared | {"name": name, "value": value, "ratio": baseline / value})
    finally:
        torch.set_num_threads(before)
    report["rows"] = rows
    if folder:
        folder.write("bench.json", f"{json.dumps(report, indent=2)}\n".encode())
        folder.write("bench.png", png(plot.draw(rows, report["machine"])))
        say(f"wrote bench.json and bench.png in {out}")
    return report


def _describe(device: torch.device) -> str:
    """Return one line that names the hardware, the backend and torch's version."""
    if device.type == "cuda":
        hardware = f"{torch.cuda.get_device_name(device)}, bf16"
    else:
        hardware = f"{cpu_name()}, {torch.get_num_threads()} threads"
    return f"{hardware}, {describe_backend(device)}, torch {torch.__version__}"

"""Measures our models beside their peers."""

import contextlib
import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from normvit.bench.cases import CASES, Bench
from normvit.engine.machine import explaining_memory
from normvit.engine.world import pick_device
from normvit.inference.convert import PRECISIONS
from normvit.ops.dispatch import describe_backend
from normvit.plots import bench as plot
from normvit.plots.style import png
from normvit.workflows.models import PAPER_TOP1
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError, suggestion
from normvit_runtime.files import atomic


def bench(
    out: str | os.PathLike[str] | None = None,
    *,
    cases: Sequence[str] = CASES,
    models: Sequence[str] = ("mvformer_t", "vibid_s"),
    device: str = "cpu",
    threads: int | None = None,
    img_size: int = 224,
    sizes: Sequence[int] = (224, 384, 512, 768),
    seconds: float = 10,
    quick: bool = False,
    precision: str = "fp32",
) -> dict[str, Any]:
    """Time our models beside their peers, in turns.

    Args:
        out: A folder for bench.json and bench.png.
        cases: Any of mvn, latency, runtimes, training, memory and sweep.
        models: Ours, by name. Each has its peer.
        device: cpu or cuda.
        threads: By default, torch's own choice.
        img_size: The images' side.
        sizes: The sides of the sweep. ViBid also races the runtimes at the largest.
        seconds: About how long each comparison runs.
        quick: Fewer rounds, and no torch.compile, ONNX Runtime or OpenVINO.
        precision: fp32 or int8, for our optimized models in latency and sweep. `runtimes` races both.

    Returns:
        `machine` and `rows`. A row's `ratio` is its baseline's value over its own, so above 1 is better.
    """
    for asked, known in ((cases, CASES), (models, PAPER_TOP1), ([precision], PRECISIONS)):
        for name in set(asked) - set(known):
            raise NormvitError(f"Cannot benchmark {name!r}.{suggestion(name, known)} Choose from {', '.join(known)}.")
    if any(side < 32 or side % 16 for side in (img_size, *sizes)) or (threads is not None and threads < 1):
        raise NormvitError("Image sizes must be multiples of 16, at least 32, and --threads at least 1.")
    chosen, before = pick_device(device), torch.get_num_threads()
    suite = Bench(
        chosen, tuple(models), img_size, tuple(sizes), seconds / 4 if quick else seconds, not quick, precision
    )
    rows = []
    try:
        torch.set_num_threads(threads or before)
        report: dict[str, Any] = {"machine": _describe(chosen)}
        for case in cases:
            say(f"measuring {case}")
            with explaining_memory("Choose smaller --sizes or --models."):
                for result in getattr(suite, case)():
                    shared = {
                        "case": result.case,
                        "side": result.side,
                        "unit": result.unit,
                        "baseline": result.baseline,
                    }
                    for name, value in result.values.items():
                        rows.append(
                            shared | {"name": name, "value": value, "ratio": result.values[result.baseline] / value}
                        )
    finally:
        torch.set_num_threads(before)
    report["rows"] = rows
    if out is not None:
        atomic.write_json(Path(out, "bench.json"), report)
        atomic.write_bytes(Path(out, "bench.png"), png(plot.draw(rows, report["machine"])))
        say(f"wrote bench.json and bench.png in {out}")
    return report


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        hardware = f"{torch.cuda.get_device_name(device)}, bf16"
    else:
        name = platform.processor() or platform.machine()
        with contextlib.suppress(OSError, IndexError):
            name = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip(" \t:")
        hardware = f"{name}, {torch.get_num_threads()} threads"
    return f"{hardware}, {describe_backend(device)}, torch {torch.__version__}"

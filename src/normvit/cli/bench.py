"""Measure speed and memory beside timm's models."""

import argparse
import itertools
from typing import Any

from normvit.cli import options
from normvit.cli.output import show, show_json
from normvit_runtime.console import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", default="runs/bench", help="for the JSON and the plot (%(default)s)")
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and no torch.compile or other runtimes")
    parser.add_argument(
        "--cases", nargs="+", metavar="CASE", help="of defaults, photo, mvn, latency, runtimes, training, memory, sweep"
    )
    parser.add_argument("--models", nargs="+", metavar="MODEL", help="default: mvformer_t vibid_s")
    parser.add_argument("--device", help="cpu (the default) or cuda")
    parser.add_argument("--threads", type=int, metavar="N", help="default: torch's own choice")
    parser.add_argument("--img-size", type=int, metavar="N", help="default: 224")
    parser.add_argument("--sizes", type=int, nargs="+", metavar="N", help="of the sweep; default: 224 384 512 768")
    parser.add_argument("--seconds", type=float, metavar="X", help="about how long each comparison runs; default: 10")
    parser.add_argument("--precision", choices=("fp32", "bf16", "int8"), help="of our models in latency and sweep")
    parser.add_argument("--yolo", metavar="FILE", help="a YOLO detector's ONNX file, for ours to race in defaults")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.engine.machine import keep_freed_memory
    from normvit.workflows.bench import bench

    keep_freed_memory()
    names = ("quick", "cases", "models", "device", "threads", "img_size", "sizes", "seconds", "precision", "yolo")
    given: Any = {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
    report = bench(arguments.out, **given)
    if arguments.json:
        show_json(report)
        return
    show(f"{report['machine']}\nA ratio above 1 is that many times faster, or smaller, than the row at 1.00x.")
    for case, rows in itertools.groupby(report["rows"], lambda row: row["case"]):
        show(f"\n{case}\n{table([_cells(row) for row in rows])}")


def _cells(row: dict[str, Any]) -> list[str]:
    cells = [f"  {row['name']}", f"{row['value']:.2f} {row['unit']}", f"{row['ratio']:.2f}x"]
    if row["side"]:
        cells += [f"at {row['side']} px", f"{row['value'] / row['side'] ** 2 * 1e6:,.0f} {row['unit']} a megapixel"]
    return cells

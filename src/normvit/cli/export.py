"""Write a trained model as one checked .nvt or ONNX file."""

import argparse

from normvit.cli import options
from normvit.cli.output import show, show_json
from normvit_runtime.console import printable, table, warn

_NOTABLE_LOSS = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, its best/ folder, or coco, the bundled detector")
    parser.add_argument("--out", metavar="FILE", required=True, help="NAME.nvt for normvit's runtime, or NAME.onnx")
    parser.add_argument("--last", action="store_true", help="use the last checkpoint instead of the best model")
    parser.add_argument("--int8", action="store_true", help="quantize, and report score, size and speed both ways")
    parser.add_argument("--data", metavar="DATA", help="the images for --int8 (default: the run's own)")
    parser.add_argument("--max-objects", type=int, metavar="N", help="boxes: the most that the file finds in an image")
    parser.add_argument("--nms-iou", type=float, metavar="X", help="boxes: the IoU of the file's NMS")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.export import export

    given = {name: getattr(arguments, name) for name in ("last", "int8", "data", "max_objects", "nms_iou")}
    result = export(arguments.run, arguments.out, **given)
    metric = result.get("metric")
    if metric and (loss := result["float32"][metric] - result["int8"][metric]) > _NOTABLE_LOSS:
        warn(f"int8 loses {100 * loss:.1f} points of {metric}; export without --int8 to keep them")
    if arguments.json:
        show_json(result)
        return
    if metric:
        rows = [
            (name, f"{result[name][metric]:.4f}", f"{result[name]['bytes'] / 1e6:.1f}", f"{result[name]['ms']:.1f}")
            for name in ("float32", "int8")
        ]
        show(table([("", f"{metric} of {result['count']:,} images", "MB", "ms an image"), *rows]))
    show(printable(f"wrote {result['path']}, {result['bytes'] / 1e6:.1f} MB"))

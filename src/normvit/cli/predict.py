"""Run a trained model on files, folders and globs."""

import argparse
import os
from pathlib import Path
from typing import Any

from normvit.cli import options
from normvit.cli.output import show_json, show_line
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic

_STDOUT = "-"


class _Noted(argparse.Action):
    """A flag that is given overrides a model's own thresholds, even with its default's value."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        vars(namespace).update({self.dest: values, f"has_{self.dest}": True})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_use(parser)
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="an image, a folder, or a quoted glob")
    options.add_json(parser, "JSON Lines, one line an image")
    parser.add_argument("--csv", nargs="?", const=_STDOUT, metavar="FILE", help="write a table, or print it")
    parser.add_argument("--out", metavar="DIR", help="for overlays and masks (a segmenter's default: runs/predict)")
    least = "of an object (%(default)s), or of each of several labels (its own threshold)"
    parser.add_argument("--min-score", type=float, default=0.25, action=_Noted, metavar="X", help=least)
    parser.add_argument("--coco", metavar="FILE", help="write a COCO result file, with objects of every score")
    parser.add_argument("--image-ids", metavar="FILE", help="the COCO JSON that gives those results' image ids")
    parser.add_argument("--yolo", metavar="DIR", help="write YOLO labels and copies of the images, to correct")
    parser.add_argument("--labelme", metavar="DIR", help="the same for LabelMe")


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.predict import load
    from normvit_runtime.writers import table
    from normvit_runtime.writers.prediction_files import fresh_folder

    predictor = load(
        arguments.run,
        device=arguments.device,
        last=arguments.last,
        precision=arguments.precision,
        **options.given_sizes(arguments),
    )
    predictor.pipeline.check_can_predict()
    kind = predictor.pipeline.prediction
    given: Any = {name: getattr(arguments, name) for name in ("batch_size", "strict", "coco", "image_ids")}
    given |= {"yolo": arguments.yolo, "labelme": arguments.labelme}
    given["min_score"] = arguments.min_score if "has_min_score" in arguments else None
    out = arguments.out or (fresh_folder("runs/predict") if kind.needs_folder else None)
    lines, total, unreadable = [table.header(kind)], 0, 0
    _check_table(arguments, lines[0])
    for result in predictor.results(arguments.inputs, out=out, **given):
        if arguments.csv:
            lines.append(table.rows(result, kind))
        if arguments.json:
            show_json(result.as_json())
        elif arguments.csv != _STDOUT:
            show_line(result.path, result.summary())
        total, unreadable = total + 1, unreadable + (result.prediction is None)
    if unreadable == total:
        raise NormvitError("No image could be read.")
    if arguments.csv == _STDOUT:
        print("".join(lines), end="")
    elif arguments.csv:
        # Without the byte-order mark, Excel reads UTF-8 as a Windows encoding.
        atomic.write_bytes(Path(arguments.csv).expanduser(), "".join(lines).encode("utf-8-sig", "backslashreplace"))
    if out:
        say(f"wrote the pictures in {out}")
    if unreadable:
        warn(f"{unreadable:,} of {total:,} images could not be read")


def _check_table(arguments: argparse.Namespace, header: str) -> None:
    if arguments.csv == _STDOUT and arguments.json:
        raise NormvitError("--json and --csv both print. Give --csv a file, or leave one out.")
    if arguments.csv not in (None, _STDOUT) and os.path.isfile(path := os.path.expanduser(arguments.csv)):
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            if file.readline(len(header)) not in ("", header):
                raise NormvitError(f"{path} is not a table of predictions, and is left alone. Give --csv a new name.")

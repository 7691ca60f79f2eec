"""The `normvit-predict` command. `normvit predict` is the same code with more ways to load a model."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from normvit_runtime import load
from normvit_runtime.command import run_command
from normvit_runtime.console import is_first_rank, printable, say, warn
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.outputs import OutputFile, fresh_folder

if TYPE_CHECKING:
    from normvit_runtime.predictor import Predictor

_STDOUT = "-"
# The parser's default. It is told from a typed 0.25, which overrides a model's own thresholds, by its identity.
_MIN_SCORE_NOT_GIVEN = 0.25


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("normvit-predict", description="Run an exported model.", allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL", help="a file that `normvit export` wrote")
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: every core)")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32", help="bf16 speeds up a float32 .nvt")
    add_model_options(parser)
    add_arguments(parser)
    arguments = parser.parse_args(argv)
    names = ("threads", "precision", "tile", "img_size", "max_objects", "nms_iou")
    given = {name: getattr(arguments, name) for name in names}
    return run_command(lambda: predict(load(arguments.model, **given), arguments))


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how a model runs, which `normvit evaluate` has too."""
    parser.add_argument("--batch-size", type=int, metavar="N", help="images at once")
    parser.add_argument("--strict", action="store_true", help="stop at an unreadable image instead of skipping it")
    parser.add_argument("--img-size", type=int, metavar="N", help="run at this size instead of the model's own")
    parser.add_argument("--tile", type=_tile, metavar="N|none", help="boxes and masks: run on tiles of this side")
    parser.add_argument("--max-objects", type=int, metavar="N", help="boxes: the most to find in an image")
    parser.add_argument("--nms-iou", type=float, metavar="X", help="boxes: of two that overlap by more, keep the best")


def _tile(text: str) -> int | str:
    if text != "none" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a number of pixels or none, and not {text!r}")
    return text if text == "none" else int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the inputs and outputs of a predict command."""
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="an image, a video, a folder, or a quoted glob")
    parser.add_argument("--json", action="store_true", help="print JSON Lines, one line an image or frame")
    parser.add_argument("--csv", nargs="?", const=_STDOUT, metavar="FILE", help="write a table, or print it")
    parser.add_argument("--out", metavar="DIR", help="for overlays and masks (a segmenter's default: runs/predict)")
    text = "the least score of an object or of each of several labels (default: each class's own threshold)"
    parser.add_argument("--min-score", type=float, default=_MIN_SCORE_NOT_GIVEN, metavar="X", help=text)
    parser.add_argument("--coco", metavar="FILE", help="write a COCO result file, with objects of every score")
    parser.add_argument("--image-ids", metavar="FILE", help="the COCO JSON that gives its image and category ids")
    parser.add_argument("--yolo", metavar="DIR", help="write YOLO labels and copies of the images, to correct")
    parser.add_argument("--labelme", metavar="DIR", help="the same for LabelMe")


def predict(predictor: "Predictor", arguments: argparse.Namespace) -> None:
    """Run a loaded model on the command's inputs, and print and write the results."""
    # Imported here so that --help starts quickly.
    from normvit_runtime.writers.table import Table

    if arguments.csv == _STDOUT and arguments.json:
        raise NormvitError("--json and --csv both print. Give --csv a file, or leave one out.")
    predictor.pipeline.check_can_predict()
    kind = predictor.pipeline.prediction
    table, csv_file = Table(kind), None if arguments.csv in (None, _STDOUT) else OutputFile(arguments.csv)
    given = {
        name: getattr(arguments, name) for name in ("batch_size", "strict", "coco", "image_ids", "yolo", "labelme")
    }
    given["min_score"] = None if arguments.min_score is _MIN_SCORE_NOT_GIVEN else arguments.min_score
    out, total, unreadable = arguments.out or (fresh_folder("runs/predict") if kind.has_mask else None), 0, 0
    for result in predictor.results(arguments.inputs, out=out, **given):
        if arguments.csv:
            table.add(result)
        if arguments.csv != _STDOUT and is_first_rank():
            line = json.dumps(result.as_json()) if arguments.json else printable(result.summary()).replace("\n", "\\n")
            print(line, flush=True)
        total, unreadable = total + 1, unreadable + (result.prediction is None)
    if unreadable == total:
        raise NormvitError("No image could be read.")
    if csv_file:
        # Without the byte-order mark, Excel reads UTF-8 as a Windows encoding.
        csv_file.write(table.text().encode("utf-8-sig", "backslashreplace"))
    elif arguments.csv:
        print(table.text(), end="")
    if out:
        say(f"wrote the pictures in {out}")
    if unreadable:
        warn(f"{unreadable:,} of {total:,} images could not be read")

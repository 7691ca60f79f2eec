"""Draw what a classifier looks at: Grad-CAM, class attention, and the image under each norm."""

import argparse

from normvit.cli import options
from normvit.cli.output import show_json, show_label
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.outputs import fresh_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or its best/ or teacher/ folder")
    parser.add_argument("images", metavar="IMAGE", nargs="+", help="an image, a folder, or a quoted glob")
    parser.add_argument("--out", metavar="DIR", help="for the pictures (default: runs/explain)")
    parser.add_argument("--compare", metavar="RUN", help="a second run, for Grad-CAM side by side")
    parser.add_argument("--label", metavar="CLASS", help="the class to explain (default: the likeliest)")
    parser.add_argument("--stage", type=int, metavar="N", help="the feature map, from 1 (default: the last of 4 x 4)")
    parser.add_argument("--last", action="store_true", help="use the last checkpoint instead of the best model")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument("--strict", action="store_true", help="stop at an unreadable image instead of skipping it")
    options.add_json(parser, "JSON Lines, one line an image")


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.explain import explain

    out = arguments.out or fresh_folder("runs/explain")
    given = {name: getattr(arguments, name) for name in ("compare", "label", "stage", "last", "device", "strict")}
    results = explain(arguments.run, arguments.images, out, **given)
    if all("error" in result for result in results):
        raise NormvitError("No image could be read.")
    for result in results:
        if "heat" in result:
            result["heat"] = result["heat"].astype(float).round(3).tolist()
        (show_json if arguments.json else show_label)(result)
    say(f"wrote the pictures in {out}")

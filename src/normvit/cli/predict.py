"""Run a trained model on files, folders and globs."""

import argparse

from normvit.cli import options
from normvit.cli.output import show_json, show_prediction
from normvit.console import warn
from normvit.errors import NormvitError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_use(parser)
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="an image, a folder, or a quoted glob")
    options.add_json(parser, "JSON Lines, one line an image")


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.predict import load

    predictor = load(arguments.run, device=arguments.device, last=arguments.last)
    total = unreadable = 0
    for result in predictor.stream(arguments.inputs, batch_size=arguments.batch_size, strict=arguments.strict):
        (show_json if arguments.json else show_prediction)(result)
        total, unreadable = total + 1, unreadable + ("error" in result)
    if unreadable == total:
        raise NormvitError("No image could be read.")
    if unreadable:
        warn(f"{unreadable:,} of {total:,} images could not be read")

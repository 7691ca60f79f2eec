"""Score a trained model on labelled images."""

import argparse

from normvit.cli import options
from normvit.cli.output import show_json, show_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_use(parser)
    parser.add_argument("data", metavar="DATA", help="a folder, an archive or a label file")
    parser.add_argument("--split", choices=("train", "val", "test", "all"), help="default: the validation images")
    parser.add_argument("--devices", type=int, default=1, metavar="N", help="processes to start, one a device")
    parser.add_argument("--workers", type=int, metavar="N", help="loader processes for each device")
    options.add_json(parser)
    options.add_read_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.evaluate import evaluate

    names = (
        "split",
        "last",
        "device",
        "devices",
        "batch_size",
        "workers",
        "strict",
        "precision",
        *options.READ_OPTIONS,
    )
    given = {name: getattr(arguments, name) for name in names} | options.given_sizes(arguments)
    scores = evaluate(arguments.run, arguments.data, **given)
    (show_json if arguments.json else show_scores)(scores)

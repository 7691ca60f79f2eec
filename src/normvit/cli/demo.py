"""Train, evaluate and predict on built-in digits, offline."""

import argparse
import os
import tempfile

from normvit.cli.output import show, show_label, show_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help="where to put the images and the run (default: a temporary folder)"
    )


def run(arguments: argparse.Namespace) -> None:
    from normvit.engine.machine import keep_freed_memory
    from normvit.workflows.demo import demo

    keep_freed_memory()
    folder = arguments.out or tempfile.mkdtemp(prefix="normvit-demo-")
    scores, predictions = demo(folder)
    show_scores(scores)
    show("")
    for prediction in predictions:
        show_label(prediction)
    show(f"\nHeld-out accuracy {scores['top1']:.1%}. The images and the run are in {folder}")
    show(f"Its report: {os.path.join(folder, 'run', 'report.html')}")
    show("Next, on your own images: normvit train DATA --out RUN")

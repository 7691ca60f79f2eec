"""Write one HTML page with a run's curves, scores and mistakes."""

import argparse

from normvit.cli.output import show
from normvit_runtime.console import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or its best/ or teacher/ folder")
    parser.add_argument("--out", metavar="FILE", help="the page to write (default: RUN/report.html)")
    parser.add_argument("--data", metavar="DATA", help="the images to score (default: the run's own)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.report import report

    show(printable(report(arguments.run, arguments.out, data=arguments.data, device=arguments.device)))

"""Train a model to reproduce a foundation model's features, on unlabelled images."""

import argparse

from normvit.cli import options
from normvit.cli.output import show, show_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "normvit pretrain IMAGES... --out RUN [--model M] [--teacher T] [train's options]"
    parser.add_argument("images", metavar="IMAGES", nargs="+", help="a folder, an archive, or a quoted glob")
    parser.add_argument("--probe", metavar="DATA", help="labelled images, to score a linear classifier on the result")
    options.add_run(parser, labelled=False)


def run(arguments: argparse.Namespace) -> None:
    from normvit.engine.machine import keep_freed_memory
    from normvit.workflows.pretrain import pretrain

    keep_freed_memory()
    given = options.given_settings(arguments) | {"probe": arguments.probe, "dry_run": arguments.dry_run}
    result = pretrain(arguments.images, arguments.out, **given)
    # The probe is scored on other images than the rest, so it gets a line of its own.
    probe = None if arguments.json else result.pop("probe_top1", None)
    show_run(result, arguments.dry_run, arguments.json)
    if probe is not None:
        show(f"probe_top1 {probe:.4f}  on {result['probe_count']:,} labelled images")

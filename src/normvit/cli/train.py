"""Train a model on your images, or resume a run."""

import argparse

from normvit.cli import options
from normvit.cli.output import show_models, show_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "normvit train DATA --out RUN [options]"
    parser.add_argument("data", metavar="DATA", help="the folder of labelled images")
    options.add_run(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.engine.machine import keep_freed_memory
    from normvit.workflows.train import train

    keep_freed_memory()
    result = train(arguments.data, arguments.out, dry_run=arguments.dry_run, **options.given_settings(arguments))
    show_run(result, arguments.dry_run, arguments.json)
    if result.get("models") and not arguments.json:
        show_models(result)

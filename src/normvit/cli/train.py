"""Train a model on your images, or resume a run."""

import argparse
import json

from normvit.cli import options
from normvit.cli.output import show, show_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "normvit train DATA --out RUN [options]"
    parser.add_argument("data", metavar="DATA", help="the folder of labelled images")
    parser.add_argument("--out", metavar="RUN", help="where to write the run")
    parser.add_argument("--dry-run", action="store_true", help="print the resolved settings as JSON and stop")
    options.add_json(parser, "the best model's figures as one JSON object")
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.engine.machine import keep_freed_memory
    from normvit.workflows.train import train

    keep_freed_memory()
    result = train(arguments.data, arguments.out, dry_run=arguments.dry_run, **options.given_settings(arguments))
    if arguments.dry_run:
        show(json.dumps(result, indent=2))
    elif arguments.json:
        show_json(result)
    else:
        figures = "  ".join(f"{key} {value:.4f}" for key, value in result.items() if isinstance(value, float))
        show(f"{figures}  on {result['count']:,} validation images")

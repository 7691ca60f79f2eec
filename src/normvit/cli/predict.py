"""Run a trained model on images, videos, folders and globs."""

import argparse

from normvit.cli import options
from normvit_runtime import cli


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_use(parser)
    cli.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from normvit.workflows.predict import load

    given = {name: getattr(arguments, name) for name in ("device", "last", "precision")}
    cli.predict(load(arguments.run, **given, **options.given_sizes(arguments)), arguments)

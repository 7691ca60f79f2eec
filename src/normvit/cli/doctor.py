"""Say what is installed and whether the native kernels run."""

import argparse

from normvit.cli import options
from normvit.cli.output import show, show_json
from normvit_runtime.console import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from normvit.workflows.doctor import diagnose

    found = diagnose()
    if arguments.json:
        show_json(found)
    else:
        show(table([item for item in found.items() if item[0] != "ok"], left=2))
    return 0 if found["ok"] else 1

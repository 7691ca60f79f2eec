"""The command line. Each command is a module that imports its workflow late, so that --help needs no torch."""

import argparse
from collections.abc import Sequence

from normvit import __version__
from normvit.cli import (
    ablate,
    bench,
    check,
    demo,
    doctor,
    evaluate,
    explain,
    export,
    models,
    predict,
    pretrain,
    report,
    train,
)
from normvit.errors import Interrupted
from normvit_runtime.command import run_command
from normvit_runtime.console import say

COMMANDS = (demo, check, train, pretrain, evaluate, predict, report, explain, export, ablate, bench, models, doctor)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("normvit", description="Train and run MVFormer, ViBid and any timm model.")
    parser.add_argument("--version", action="version", version=f"normvit {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        # Without abbreviations, a new flag can never change what an old command line means.
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        return run_command(lambda: arguments.command(arguments))
    except Interrupted as stop:
        say(str(stop))
        return 128 + stop.signal_number

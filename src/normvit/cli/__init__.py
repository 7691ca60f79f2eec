"""The command line. Each command's module adds its arguments, calls a workflow and prints. None imports torch early."""

import argparse
import io
import os
import signal
import sys
import warnings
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
from normvit_runtime.console import logger, printable, say
from normvit_runtime.errors import NormvitError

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
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe or file gets a code page that lacks most scripts, and names would be lost.
        encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Pillow warns of odd metadata without naming the file, and the reader names every file that matters.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # Some libraries set up the root logger by accident, which would put its prefixes on our lines.
    propagates, logger.propagate = logger.propagate, False
    try:
        status = arguments.command(arguments) or 0
        sys.stdout.flush()
        return status
    except NormvitError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2
    except Interrupted as stop:
        say(str(stop))
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        say("Stopped.")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        logger.propagate = propagates

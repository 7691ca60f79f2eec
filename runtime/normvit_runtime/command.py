"""Runs a command-line command, and turns its errors into messages and exit statuses."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Callable

from normvit_runtime.console import logger, printable, say
from normvit_runtime.errors import NormvitError


def run_command(command: Callable[[], int | None]) -> int:
    """Call a command and return its exit status, which is 2 for a user's mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe or file gets a code page that lacks most scripts, and names would be lost.
        encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Pillow warns of odd metadata without naming the file, and the reader names every file that matters.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # Some libraries set up the root logger by accident, which would put its prefixes on our lines.
    propagates, logger.propagate = logger.propagate, False
    try:
        status = command() or 0
        sys.stdout.flush()
        return status
    except NormvitError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        say("Stopped.")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        logger.propagate = propagates

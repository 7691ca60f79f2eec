"""Progress messages and warnings, sent to stderr through the logger `normvit`, and text helpers for them."""

import logging
import os
import re
import sys
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, so that a file name cannot send commands to the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class _ToStderr(logging.Handler):
    """Prints to stderr, unless the root logger already does, which would show each message twice."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (logger.propagate and any(getattr(h, "stream", None) is sys.stderr for h in logging.root.handlers)):
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            # sys.stderr is looked up each time, since progress bars and notebooks replace it.
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


logger = logging.getLogger("normvit")
logger.addHandler(_ToStderr())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_first_rank():
        logger.info(printable(message))


def warn(message: str, *, from_any_rank: bool = False) -> None:
    if from_any_rank or is_first_rank():
        logger.warning(printable(message))


def some_of(names: Sequence[object], shown: int = 5) -> str:
    """Join the first few names with commas, and count the rest."""
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + rest


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """Format rows as a text table. The first `left` columns are aligned left, and the others right."""
    cells = [[printable(str(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)

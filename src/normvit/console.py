"""Messages for people. They go to stderr, and only from the first rank, so that stdout holds results alone."""

import os
import re
import sys
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text with control characters spelled out, so that a file name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(printable(message), file=sys.stderr, flush=True)


def warn(message: str, *, from_any_rank: bool = False) -> None:
    if from_any_rank:
        print(printable(f"warning: {message}"), file=sys.stderr, flush=True)
    else:
        say(f"warning: {message}")


def some_of(names: Sequence[object], shown: int = 5) -> str:
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + rest


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """Aligned columns: the first `left` to the left, the others to the right."""
    cells = [[printable(str(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)

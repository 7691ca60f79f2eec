"""What a cell says: nothing, a class, several, or yes and no."""

import ast
import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from normvit_runtime.files.listing import canonical

# In lower case, none is a class of its own: the part with no defect.
_MISSING = {
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "nan",
    "-nan",
    "null",
    "nil",
    "\\n",
    "?",
    "-",
    "--",
    "\u2014",
}
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no", ""}
_WHOLE = re.compile(r"([-+]?\d+)[.,]0+")
_SEPARATORS = ("|", ";", ",", "+", "/", " ")
_LONGEST_LIST = 1 << 20


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or cell in ("None", "NONE")


def class_name(cell: str) -> str:
    """One missing value turns a column of 1 and 2 into 1.0 and 2.0."""
    return whole[1] if (whole := _WHOLE.fullmatch(name := canonical(cell))) else name


def truth(cell: str) -> bool | None:
    word = class_name(cell).lower()
    with contextlib.suppress(ValueError):
        word = f"{float(word):g}"
    return True if word in _YES else False if word in _NO else None


def listed(cell: str) -> list[Any] | None:
    """The items of a list as JSON, Python or NumPy spells it."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}") or len(cell) > _LONGEST_LIST:
        return None
    # NumPy puts no comma between texts, and Python would read them as one.
    for parse, text in ((json.loads, cell), (ast.literal_eval, re.sub(r"(?<=\S')\s+(?='\S)(?<!,' )", ", ", cell))):
        try:
            if isinstance(items := parse(text), list | tuple | set):
                return sorted(items, key=str) if isinstance(items, set) else list(items)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    inner = cell[1:-1]
    return (
        [item.strip(" '\"") for item in (inner.split(",") if "," in inner else inner.split())]
        if cell[0] == "["
        else None
    )


def tags_in(cell: str, separator: str | None) -> list[str]:
    items = listed(cell)
    if items is None:
        items = [cell] if separator is None or is_missing(cell) else cell.split(separator)
    return list(dict.fromkeys(name for item in items if not is_missing(name := class_name(str(item)))))


def separator_in(cells: Collection[str], plural: bool) -> str | None:
    """The mark between several labels, if the distinct cells of a column show one.

    A class's own name may have a comma or a space, but then its parts do not turn up as labels elsewhere.
    `plural` is whether something else, such as the heading, speaks for several.
    """
    cells = [cell for cell in cells if not is_missing(cell) and listed(cell) is None]
    for separator in _SEPARATORS:
        parts = [frozenset(filter(None, map(str.strip, cell.split(separator)))) for cell in cells]
        if not (several := [own for own in parts if len(own) > 1]):
            continue
        uses = Counter(part for own in parts for part in own)
        alone = {part for own in parts if len(own) == 1 for part in own}
        composed = sum(own <= alone for own in several)
        recurring = sum(any(uses[part] > 1 for part in own) for own in several)
        if separator in "|;":
            found = plural or recurring > 0
        elif separator == ",":
            found = 2 * composed >= len(several) or (
                2 * recurring > len(several) and (plural or len(parts) > len(uses))
            )
        else:
            numbers = separator == " " and all(map(str.isdecimal, uses))
            found = numbers or 2 * composed >= len(several) or (plural and separator == " " and len(parts) >= len(uses))
        if found:
            return separator
    return None


def may_be_several(cells: Collection[str]) -> str | None:
    """A cell whose words are each a label of another."""
    return next(
        (c for c in cells if len(words := re.split(r"[ ,;|/+]+", c)) > 1 and all(w in cells for w in words)), None
    )

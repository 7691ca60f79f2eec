"""Parses a table's cells: missing values, class names, lists and booleans."""

import ast
import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from normvit_runtime.files.listing import canonical

# "none" in lower case is not here: it is often a class, such as the part with no defect.
_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "nil", "\\n"}
_MISSING |= {"?", "-", "--", "\u2014"}
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no", ""}
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)[.,]0+")
_SEPARATORS = ("|", ";", ",", "+", "/", " ")
_MAX_LIST_LENGTH = 1 << 20


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or cell in ("None", "NONE")


def class_name(cell: str) -> str:
    """Normalize a label. 1.0 becomes 1, since pandas writes whole numbers so in a column with a missing value."""
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(name := canonical(cell))) else name


def label(item: object, declared: Collection[str] = ()) -> str | None:
    """Return the class that a value names, or None if it is missing. Names that the file `declared` are kept as is."""
    if item and (name := canonical(str(item))) and name in declared:
        return name
    return None if is_missing(name := class_name(str(item))) else name


def as_bool(cell: str) -> bool | None:
    """Parse 1, true, yes and their opposites. Return None for anything else."""
    word = class_name(cell).lower()
    with contextlib.suppress(ValueError):
        word = f"{float(word):g}"
    return True if word in _YES else False if word in _NO else None


def as_list(cell: str) -> list[Any] | None:
    """Parse a list as JSON, Python or NumPy writes it. Return None if the cell is not one."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}") or len(cell) > _MAX_LIST_LENGTH:
        return None
    # NumPy prints ['a' 'b'] without a comma, which Python would read as 'ab'.
    for parse, text in ((json.loads, cell), (ast.literal_eval, re.sub(r"(?<=\S')\s+(?='\S)(?<!,' )", ", ", cell))):
        try:
            if isinstance(items := parse(text), list | tuple | set):
                return sorted(items, key=str) if isinstance(items, set) else list(items)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    items = cell[1:-1].split("," if "," in cell else None)
    return [item.strip(" '\"") for item in items] if cell[0] == "[" else None


def labels_in(cell: str, separator: str | None, declared: Collection[str] = ()) -> tuple[str, ...]:
    """Return the distinct classes that a cell names, as a list or joined by `separator`."""
    if cell in declared or (items := as_list(cell)) is None:
        items = [cell] if separator is None or is_missing(cell) else cell.split(separator)
    return tuple(dict.fromkeys(name for item in items if (name := label(item, declared))))


def separator_in(cells: Collection[str], plural: bool) -> str | None:
    """Return the character that separates several labels in a column's distinct cells, if there is one.

    A class name may hold a comma or a space too, but then its parts are not labels of other rows. `plural` lowers the
    evidence needed, as a heading such as tags does.
    """
    cells = [cell for cell in cells if not is_missing(cell) and as_list(cell) is None]
    for separator in _SEPARATORS:
        parts = [frozenset(filter(None, map(str.strip, cell.split(separator)))) for cell in cells]
        if not (several := [labels for labels in parts if len(labels) > 1]):
            continue
        uses = Counter(part for labels in parts for part in labels)
        alone = {part for labels in parts if len(labels) == 1 for part in labels}
        composed = sum(labels <= alone for labels in several)
        recurring = sum(any(uses[part] > 1 for part in labels) for labels in several)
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


def compound_label(cells: Collection[str]) -> str | None:
    """Return a cell whose words are all labels of other rows, which hints at a multi-label column."""
    words = ((cell, re.split(r"[ ,;|/+]+", cell)) for cell in cells)
    return min((cell for cell, parts in words if len(parts) > 1 and all(p in cells for p in parts)), default=None)

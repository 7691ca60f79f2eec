"""Refuses a label column that holds measurements, such as weights or prices, in place of classes."""

import re
from collections.abc import Collection

from normvit.data.formats.tables.table import LABEL_NAMES, SUBJECT_NAMES, spelling
from normvit.data.labels.split_names import words
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError

# A number with an optional currency sign before it and a unit after it.
_QUANTITY = re.compile(r"([^\w\s+.-]?)\s*([-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?)\s*([^\d\s]{0,5}[23]?)")
# Up to this many values can be grades, such as 0.5 and 1.5, or speed limits.
_MAX_FRACTIONS, _MAX_WHOLE_NUMBERS = 10, 20


def refuse_measurements(values: Collection[str], rows: int, heading: str, where: str) -> None:
    """Raise if a column's distinct `values` are many numbers in one unit, and are not class ids."""
    found = [match for value in values if (match := _QUANTITY.fullmatch(value))]
    # A few cells may say "unknown".
    if len(found) < 0.8 * len(values) or len({(match[1], match[3].lower()) for match in found}) != 1:
        return
    if any(re.search(r",\d\d?,", value) for value in values):
        return  # Lists of class ids, such as 1,2,3.
    numbers, mostly_unique = [match[2] for match in found], 2 * len(found) > rows
    whole = [number for number in numbers if number.lstrip("+-").isdecimal() and len(number) < 20]
    fractions = len(numbers) - len(whole) > (_MAX_FRACTIONS // 2 if mostly_unique else _MAX_FRACTIONS)
    # Class ids count up from 0 or 1, or have leading zeros, or repeat under a heading that says class.
    low, high = min(map(int, whole), default=0), max(map(int, whole), default=0)
    class_headings = {"", *LABEL_NAMES.split(), *SUBJECT_NAMES.split()} - {"y", "target"}
    says_class = spelling(heading) in class_headings or not {"id", "label", "class"}.isdisjoint(words(heading))
    counts_up = low <= 1 and high - low < len(whole) * (1 + says_class)
    are_ids = counts_up or any(re.match(r"0\d", number) for number in whole) or (says_class and not mostly_unique)
    if fractions or (len(whole) > _MAX_WHOLE_NUMBERS and (found[0][1] or found[0][3] or not are_ids)):
        raise NormvitError(
            f"The labels in {where} look like measurements: {some_of(sorted(values), 4)}. normvit does not predict "
            "numbers. Group them into a few classes, or give --task classification if each value is a class, or "
            "--task multilabel if it lists several."
        )

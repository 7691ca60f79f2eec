"""Predictions as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from normvit_runtime.result import Result
from normvit_runtime.tasks.prediction import Prediction


def header(kind: type[Prediction]) -> str:
    return _line(("path", *kind.columns, "error"))


def rows(result: Result, kind: type[Prediction]) -> str:
    """An image with nothing to list, or that could not be read, still has one line."""
    parts = (result.prediction.rows() if result.prediction else []) or [{}]
    return "".join(_line([result.path, *map((result.files | part).get, kind.columns), result.error]) for part in parts)


def _line(cells: Sequence[Any]) -> str:
    text = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons or tabs finds no new cell inside one.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(map(_inert, cells))
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    starts_formula = isinstance(cell, str) and (
        cell.lstrip()[:1] in (*"=+-@\uff1d\uff0b\uff0d\uff20",) or cell[:1] in (*"\t\r\n",)
    )
    return f"'{cell}" if starts_formula else cell

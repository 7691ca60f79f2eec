"""Writes predictions as CSV."""

import csv
import io
from typing import Any

from normvit_runtime.result import Result
from normvit_runtime.tasks.prediction import Prediction

_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class Table:
    """Collects results as rows. An image with nothing to list, or that could not be read, still has one."""

    def __init__(self, kind: type[Prediction]) -> None:
        self.columns, self.rows, self.has_frames = kind.columns, list[list[Any]](), False

    def add(self, result: Result) -> None:
        self.has_frames |= result.frame is not None
        for row in (result.prediction.rows() if result.prediction else []) or [{}]:
            cells = map((result.files | row).get, self.columns)
            self.rows.append([result.path, *cells, result.error, *result.position().values()])

    def text(self) -> str:
        header, text = ["path", *self.columns, "error", *["frame", "time"] * self.has_frames], io.StringIO()
        # Quoted, so that a spreadsheet that splits at semicolons or tabs finds no new cell inside one.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows([*map(_escaped, row), *[None] * (len(header) - len(row))] for row in [header, *self.rows])
        return text.getvalue()


def _escaped(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_SIGNS) or cell.startswith((*"\t\r\n",)))
    return f"'{cell}" if is_formula else cell

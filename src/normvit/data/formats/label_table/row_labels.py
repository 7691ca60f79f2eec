"""Reads the labels of one row of a table."""

from normvit.data.discovery.scan import Scan
from normvit.data.formats.label_table.columns import LabelColumns
from normvit.data.formats.tables import cells
from normvit.data.formats.tables.rows import Row
from normvit.data.formats.tables.table import Table, spelling
from normvit.data.labels.dataset import Split
from normvit.data.labels.tags import TagSplit
from normvit.data.sources.names import parent_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical


class RowLabels:
    """Parses a table's label cells. `values` are the distinct cells, from which a separator is inferred."""

    def __init__(self, scan: Scan, table: Table, chosen: LabelColumns, values: set[str], notes: list[str]) -> None:
        self.table, self.chosen, self.declared = table, chosen, table.declared.get(chosen.columns[0], ())
        self.one_hot_names = {
            i: canonical(table.header[i]) or f"column {i + 1}" for i in chosen.columns if chosen.one_hot
        }
        # Python writes None for a missing value. But where each image has a class, it is one, as in None/Mild/Severe.
        self._names = self.declared or (("None", "NONE") if scan.labels is Split else ())
        self.heading = table.header[chosen.columns[0]]
        self._agreed: dict[tuple[int, str], str] = {}
        plural = scan.labels is TagSplit or spelling(self.heading).endswith(("tags", "labels", "genres", "ids"))
        verbatim = self.declared or spelling(self.heading) == "predictionstring" or scan.labels is Split
        self.separator = None if verbatim or chosen.one_hot else cells.separator_in(values, plural)
        if self.separator:
            note = f"{self.heading!r} is read as multi-label, with {self.separator!r} between the labels of a cell"
        elif not (scan.labels or verbatim) and (cell := cells.compound_label(values)):
            note = f"{cell!r} is read as one class. If the table is multi-label, say so with --task multilabel"
        else:
            return
        notes += [note] * (note not in notes)

    def read(self, row: Row) -> tuple[str, ...]:
        """Return the classes that a row gives its image."""
        if self.chosen.one_hot:
            return tuple(name for i, name in self.one_hot_names.items() if self._is_set(row, i))
        cell = canonical(row.cells[self.chosen.columns[0]])
        if "\n" in cell or "\0" in cell:
            raise NormvitError(f"{row.where}: a cell holds a line break or NUL. Look for a stray quote.")
        if spelling(self.heading) == "predictionstring":
            cell = cell.partition(" ")[0]  # ImageNet's table has the boxes after the class.
        for rival in self.chosen.rivals:
            if self._agreed.setdefault((rival, cell), row.cells[rival]) != row.cells[rival]:
                raise NormvitError(
                    f"{row.where}: the label columns {self.heading!r} and {self.table.header[rival]!r} disagree. "
                    "Give --label-column."
                )
        # A label that is also its image's folder name is taken as written, even NA.
        if cell == parent_of(row.file).rpartition("/")[2]:
            return (cell,) if cell else ()
        return cells.labels_in(cell, self.separator, self._names)

    def _is_set(self, row: Row, column: int) -> bool:
        cell = row.cells[column]
        if (is_set := cells.as_bool(cell)) is None and cell != "-1":
            raise NormvitError(f"{row.where} has {cell!r} under {self.table.header[column]!r}. Use 1 or 0.")
        return bool(is_set)

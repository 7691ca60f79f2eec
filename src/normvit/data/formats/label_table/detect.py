"""Finds the tables that have a column of labels."""

from normvit.data.discovery.scan import Match, NearMiss, Scan, Strength
from normvit.data.formats.box_table.columns import box_columns
from normvit.data.formats.label_table.columns import LabelColumns, label_columns
from normvit.data.formats.label_table.parse import Chosen, read
from normvit.data.formats.tables.search import find_tables
from normvit.data.formats.tables.table import Table
from normvit.data.labels.dataset import Split
from normvit_runtime.console import some_of


def matches(scan: Scan) -> list[Match]:
    tables, chosen = find_tables(scan), Chosen()
    misses = list(tables.misses)
    for table in tables.found:
        try:
            chosen.append((table, label_columns(scan, table)))
        except NearMiss as miss:
            misses += [] if box_columns(table) else [miss]
    # Kaggle's test table has the training table's columns without its label.
    sure = [table for table, columns in chosen if columns.certain]
    chosen = [(t, c) for t, c in chosen if c.certain or not any(_is_superseded(t, c, other) for other in sure)]
    if not chosen or (misses and not sure and all(table.split == "test" for table, _ in chosen)):
        if misses:
            raise NearMiss("\n".join(map(str, misses[:3])))
        return []
    table, columns = chosen[0]
    headings = some_of([repr(table.header[i] or i + 1) for i in columns.columns], 3)
    files = some_of([table.file or table.path for table, _ in chosen], 3)
    evidence = f"the column{'s' * columns.one_hot} {headings} of {files}"
    strength = Strength.NAMES if box_columns(table) else Strength.CERTAIN if sure else Strength.LIKELY
    notes = tables.notes + [f"left out: {miss}" for miss in misses]
    if columns.passed_over:
        rest = some_of([repr(table.header[i]) for i in columns.passed_over])
        notes.append(f"the labels are {evidence}, and not {rest}; --label-column says otherwise")
    if shapes := table.named("encodedpixels rle segmentation polygon"):
        notes.append(f"the shapes in the column {table.header[shapes[0]]!r} are not read; save them as masks or COCO")
    return [Match(evidence, Split, lambda: read(scan, chosen, notes), strength)]


def _is_superseded(table: Table, columns: LabelColumns, other: Table) -> bool:
    """Return whether to skip a table with a guessed label column, as `other` has that column or covers its split."""
    return table.header[columns.columns[0]] in other.header or table.split in (None, other.split)

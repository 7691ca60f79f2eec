"""Finds the tables that have columns of box coordinates."""

from normvit.data.discovery.scan import Match, Scan
from normvit.data.formats.box_table.columns import box_columns
from normvit.data.formats.box_table.parse import read
from normvit.data.formats.tables.search import find_tables
from normvit.data.labels.objects import ObjectSplit
from normvit_runtime.console import some_of


def matches(scan: Scan) -> list[Match]:
    tables = find_tables(scan)
    if not (found := [(table, columns) for table in tables.found if (columns := box_columns(table))]):
        return []
    table, columns = found[0]
    headings = some_of([table.header[i] or i + 1 for i in columns.columns])
    evidence = f"boxes in the columns {headings} of {table.file or table.path}"
    return [Match(evidence, ObjectSplit, lambda: read(scan, found, tables.notes))]

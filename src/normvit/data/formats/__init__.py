"""The layouts of labels that can be read. A new one is a file here and a line in FORMATS."""

from normvit.data.formats import class_folders, coco, label_table, mask_folders
from normvit.data.formats.protocol import Format, Match, Query

__all__ = ["FORMATS", "Format", "Match", "Query"]

FORMATS = [
    Format("coco", coco.matches),
    Format("masks", mask_folders.matches),
    Format("table", label_table.matches),
    Format("folders", class_folders.matches),
]

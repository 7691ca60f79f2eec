"""The data formats. Each is a package whose `detect` finds evidence and whose `parse` reads, and a line in FORMATS."""

from normvit.data.discovery.scan import Format, Match, NearMiss, Scan, Strength
from normvit.data.formats import (
    box_table,
    class_folders,
    coco,
    instance_masks,
    label_table,
    labelme,
    mask_folders,
    voc,
    webdataset,
    yolo,
)

__all__ = ["FORMATS", "Format", "Match", "NearMiss", "Scan", "Strength"]

FORMATS = [
    Format("coco", coco.matches),
    Format("yolo", yolo.matches),
    Format("voc", voc.matches),
    Format("labelme", labelme.matches),
    Format("box-table", box_table.matches),
    Format("masks", mask_folders.matches),
    Format("instances", instance_masks.matches),
    Format("table", label_table.matches),
    Format("webdataset", webdataset.matches),
    Format("folders", class_folders.matches),
]

"""The data formats. Each is a package whose `detect` finds evidence and whose `parse` reads, and a line in FORMATS."""

from normvit.data.discovery.scan import Format, Match, NearMiss, Scan, Strength
from normvit.data.formats.box_table import detect as box_table
from normvit.data.formats.class_folders import detect as class_folders
from normvit.data.formats.coco import detect as coco
from normvit.data.formats.instance_masks import detect as instance_masks
from normvit.data.formats.label_table import detect as label_table
from normvit.data.formats.labelme import detect as labelme
from normvit.data.formats.mask_folders import detect as mask_folders
from normvit.data.formats.voc import detect as voc
from normvit.data.formats.webdataset import detect as webdataset
from normvit.data.formats.yolo import detect as yolo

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

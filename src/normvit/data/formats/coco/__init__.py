"""COCO JSON: one file of images, annotations and categories for each split."""

from normvit.data.discovery.scan import Match, Scan
from normvit.data.formats.coco import dataset, detect
from normvit.data.labels.objects import ObjectSplit
from normvit_runtime.console import some_of


def matches(scan: Scan) -> list[Match]:
    files = detect.coco_files(scan)
    return [Match(f"COCO JSON in {some_of(files)}", ObjectSplit, lambda: dataset.read(scan, files))] if files else []

"""Pascal VOC: an XML file of boxes for each image."""

from normvit.data.discovery.scan import Match, Scan
from normvit.data.formats.voc import detect, parse
from normvit.data.labels.objects import ObjectSplit


def matches(scan: Scan) -> list[Match]:
    files = detect.voc_files(scan)
    evidence = f"{len(files):,} VOC XML files, such as {next(iter(files), '')}"
    return [Match(evidence, ObjectSplit, lambda: parse.read(scan, files))] if files else []

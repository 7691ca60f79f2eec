"""YOLO: a text file for each image, with a line for each box or polygon, in fractions of the image."""

from normvit.data.discovery.scan import Match, NearMiss, Scan, Strength
from normvit.data.formats.yolo import dataset, detect
from normvit.data.formats.yolo.config import SUFFIXES
from normvit.data.labels.objects import ObjectSplit


def matches(scan: Scan) -> list[Match]:
    def match(evidence: str, strength: Strength = Strength.CERTAIN) -> list[Match]:
        return [Match(evidence, ObjectSplit, lambda: dataset.read(scan), strength)]

    if scan.file:
        return match(f"the YOLO settings in {scan.file}") if scan.file.lower().endswith(SUFFIXES) else []
    if not detect.has_label_lines(scan):
        # Reading empty labels fails, which keeps their folders from being taken for classes.
        return match("empty YOLO label files", Strength.LIKELY) if detect.has_only_empty_labels(scan) else []
    if not (files := detect.label_files(scan)):
        raise NearMiss(f"No YOLO label file under {scan.source.root} has the name of an image.")
    return match(f"{len(files):,} YOLO label files, such as {next(iter(files))}")

"""LabelMe: a JSON file for each image, of shapes, or of flags for the whole image."""

from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.sidecars import LABELME_PATTERN, sidecars
from normvit.data.formats.labelme import detect, parse
from normvit.data.labels.dataset import Split
from normvit.data.labels.objects import ObjectSplit


def matches(scan: Scan) -> list[Match]:
    if not (files := sidecars(scan, ".json", LABELME_PATTERN)):
        return []
    flags, evidence = detect.labelled_by_flags(scan, files), f"{len(files):,} LabelMe files, such as {files[0]}"
    return [Match(evidence, Split if flags else ObjectSplit, lambda: parse.read(scan, files, flags))]

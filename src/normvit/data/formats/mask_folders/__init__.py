"""Images with masks of classes, in a folder of their own or beside the images."""

from normvit.data.discovery.scan import Match, Scan
from normvit.data.formats.mask_folders import detect, parse
from normvit.data.labels.masks import MaskSplit


def matches(scan: Scan) -> list[Match]:
    sets = detect.class_mask_sets(scan)
    return [Match(sets[0].evidence, MaskSplit, lambda: parse.read(scan, sets[0], sets[1:]))] if sets else []

"""Finds the XML files that look like Pascal VOC's."""

import re

from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.sidecars import sidecars
from normvit.data.formats.voc.parse import read
from normvit.data.labels.objects import ObjectSplit


def matches(scan: Scan) -> list[Match]:
    files = sidecars(scan, ".xml", re.compile(rb"(?i)<annotation[\s>]|<bndbox"))
    evidence = f"{len(files):,} VOC XML files, such as {next(iter(files), '')}"
    return [Match(evidence, ObjectSplit, lambda: read(scan, files))] if files else []

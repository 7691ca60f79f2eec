"""Finds the XML files that look like Pascal VOC's."""

import re

from normvit.data.discovery.scan import Scan
from normvit.data.discovery.sidecars import sidecars


def voc_files(scan: Scan) -> list[str]:
    return sidecars(scan, ".xml", re.compile(rb"(?i)<annotation[\s>]|<bndbox"))

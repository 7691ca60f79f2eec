"""Finds LabelMe's JSON files, and whether they flag whole images or draw shapes."""

import re

from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.sidecars import LABELME_PATTERN, sidecars
from normvit.data.formats.labelme.parse import read
from normvit.data.labels.dataset import Split
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.tags import TagSplit


def matches(scan: Scan) -> list[Match]:
    if not (files := sidecars(scan, ".json", LABELME_PATTERN)):
        return []
    flags, evidence = _labelled_by_flags(scan, files), f"{len(files):,} LabelMe files, such as {files[0]}"
    return [Match(evidence, Split if flags else ObjectSplit, lambda: read(scan, files, flags))]


def _labelled_by_flags(scan: Scan, files: list[str]) -> bool:
    """Return whether the files have flags, and either no shapes or a task that needs none."""
    starts = (scan.first_bytes(file, 1 << 16) for file in files[:: -(-len(files) // 50)])
    # An embedded image may push the shapes past the start of the file.
    drawn = scan.labels not in (Split, TagSplit) and any(b'"points"' in s or b'"shapes"' not in s for s in starts)
    return not drawn and any(re.search(rb'"flags"\s*:\s*\{\s*"', scan.first_bytes(f, 1 << 16)) for f in files[:50])

"""Finds the shards or folders that hold .cls files beside images."""

from normvit.data.discovery.scan import Match, Scan
from normvit.data.formats.webdataset.parse import read
from normvit.data.labels.dataset import Split


def matches(scan: Scan) -> list[Match]:
    shards = {} if scan.file else scan.inventory.folders
    counts = {folder: count for folder, one in shards.items() if one.image_count and (count := one.suffixes[".cls"])}
    evidence = f"{sum(counts.values()):,} .cls files beside images, in {len(counts):,} shards or folders"
    return [Match(evidence, Split, lambda: read(scan, list(counts)))] if counts else []

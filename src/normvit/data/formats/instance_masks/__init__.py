"""Instance masks, which give each object a number or a colour of its own."""

from normvit.data.discovery.scan import Match, Scan
from normvit.data.formats.instance_masks import detect, parse
from normvit.data.labels.objects import ObjectSplit


def matches(scan: Scan) -> list[Match]:
    if not (found := detect.instance_mask_set(scan)):
        return []
    instances, classes, strength = found
    evidence = (
        f"{len(instances.masks):,} masks that number their objects, such as {next(iter(instances.masks.values()))[0]}"
    )
    return [Match(evidence, ObjectSplit, lambda: parse.read(scan, instances, classes), strength)]

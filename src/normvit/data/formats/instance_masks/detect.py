"""Chooses the masks that number objects, among all the masks of a data set."""

from normvit.data.discovery.scan import Match, Scan, Strength
from normvit.data.formats.instance_masks.parse import read
from normvit.data.labels.objects import ObjectSplit
from normvit.data.masking.pairs import find_pairs


def matches(scan: Scan) -> list[Match]:
    if not (pairs := find_pairs(scan)):
        return []
    # Masks of classes beside the instance masks give the objects their classes.
    classes = next((one for one in pairs.sets if not one.named_as_instances), None)
    if instances := next((one for one in pairs.sets if one.named_as_instances), None):
        strength = Strength.LIKELY if classes else Strength.CERTAIN
    elif scan.labels is ObjectSplit or scan.read_options.format:
        instances, classes, strength = pairs.sets[0], None, Strength.NAMES
    else:
        return []
    example = next(iter(instances.masks.values()))[0]
    evidence = f"{len(instances.masks):,} masks that number their objects, such as {example}"
    return [Match(evidence, ObjectSplit, lambda: read(scan, instances, classes), strength)]

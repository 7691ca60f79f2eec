"""Chooses the masks that number objects, among all the masks of a data set."""

from normvit.data.discovery.scan import Scan, Strength
from normvit.data.labels.objects import ObjectSplit
from normvit.data.masking.pairs import MaskSet, find_pairs


def instance_mask_set(scan: Scan) -> tuple[MaskSet, MaskSet | None, Strength] | None:
    """Return the instance masks, any masks that give the objects' classes, and how sure the choice is."""
    if not (pairs := find_pairs(scan)):
        return None
    classes = next((one for one in pairs.layers if not one.named_as_instances), None)
    if instances := next((one for one in pairs.layers if one.named_as_instances), None):
        return instances, classes, Strength.LIKELY if classes else Strength.CERTAIN
    return (pairs.layers[0], None, Strength.NAMES) if scan.labels is ObjectSplit or scan.read_options.format else None

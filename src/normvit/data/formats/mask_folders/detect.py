"""Chooses the masks that hold classes, among all the masks of a data set."""

from normvit.data.discovery.scan import AmbiguousLabels, Match, NearMiss, Scan
from normvit.data.formats.mask_folders.parse import read
from normvit.data.labels.dataset import Split
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.split_names import is_container
from normvit.data.masking.candidates import UNNAMED
from normvit.data.masking.pairs import MaskSet, find_pairs, holds_masks
from normvit.data.sources.names import parent_of


def matches(scan: Scan) -> list[Match]:
    sets = _class_mask_sets(scan)
    return [Match(sets[0].evidence, MaskSplit, lambda: read(scan, sets[0], sets[1:]))] if sets else []


def _class_mask_sets(scan: Scan) -> list[MaskSet]:
    """Return the groups of mask files that could be semantic masks, the likeliest first."""
    if not (pairs := find_pairs(scan)):
        if folder := not scan.file and next((f for f in scan.inventory.image_folders() if holds_masks(scan, f)), None):
            raise NearMiss(f"No image has a mask of the same name in {scan.source.path(folder)}.")
        return []
    sets = [one for one in pairs.sets if not one.named_as_instances]
    unnamed = sets and sets[0].words == UNNAMED and not is_container(parent_of(next(iter(sets[0].masks))))
    if unnamed and not (scan.labels or scan.read_options.format):
        # The folder of drawings could also be one of two classes.
        raise AmbiguousLabels(scan.source.root, [(sets[0].evidence, MaskSplit), ("the same two folders", Split)])
    return sets or (pairs.sets if scan.labels is MaskSplit or scan.read_options.format else [])

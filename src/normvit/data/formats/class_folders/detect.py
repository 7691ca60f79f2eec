"""Detects class folders, allowing for masks that may lie among the images."""

from normvit.data.discovery.scan import Match, Scan, Strength
from normvit.data.formats.class_folders.layout import Layout
from normvit.data.formats.class_folders.parse import read
from normvit.data.labels.dataset import Split
from normvit.data.masking.pairs import find_pairs
from normvit_runtime.console import some_of


def matches(scan: Scan) -> list[Match]:
    if scan.file or not scan.inventory.image_count():
        return []
    notes: list[str] = []
    found = Layout(scan, notes).class_folders()
    pairs = find_pairs(scan)
    masks = pairs.every_mask if pairs else frozenset[str]()
    if masks:
        found = [one for one in found if any(name not in masks for name in scan.inventory.images(one.folder))]
    classes = sorted({one.label for one in found})
    if not classes or (masks and len(classes) < 2):
        return []
    # Masks inside the class folders leave the task open, unless each folder holds just one image and its mask.
    masked = {one.label for one in found if masks and any(name in masks for name in scan.inventory.images(one.folder))}
    equal = pairs and pairs.beside and len(masked) > 1 and len(pairs.sets[0].masks) > len(found)
    evidence = f"{len(classes):,} folders of images: {some_of(classes, 4)}"
    strength = Strength.CERTAIN if equal else Strength.NAMES
    return [Match(evidence, Split, lambda: read(scan, found, masks, notes), strength)]

"""The classes of public sets whose files do not name them."""

import re
from collections.abc import Iterable

from normvit.data.discovery.scan import Scan
from normvit.data.masking.pairs import MaskSet
from normvit.data.sources.names import stem_of
from normvit_runtime.read_options import MaskMeaning

ADE_LIST = "objectInfo150.txt"
VOC_CLASSES = ["background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"]
VOC_CLASSES += ["diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"]
VOC_CLASSES += ["train", "tvmonitor"]
# The 19 classes that are scored, by their label ids.
CITYSCAPES = {7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"}
CITYSCAPES |= {20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"}
CITYSCAPES |= {27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}


def published_meaning(scan: Scan, found: MaskSet) -> tuple[str, MaskMeaning] | None:
    """Return the name and the classes of Cityscapes or ADE20K, if the masks are from one of them."""
    names = tuple(CITYSCAPES.values())
    if "labeltrainids" in found.words:
        return "Cityscapes", MaskMeaning("value", tuple(range(19)), names, (255,), ignored_seen=True)
    if "labelids" in found.words:
        ignored = (255, *(value for value in range(34) if value not in CITYSCAPES))
        return "Cityscapes", MaskMeaning("value", tuple(CITYSCAPES), names, ignored, ignored_seen=True)
    is_ade = scan.source.is_file(ADE_LIST) or all(name.rpartition("/")[2].startswith("ADE_") for name in found.masks)
    if is_ade and scan.read_options.ignore_index in (None, 0):
        return "ADE20K", MaskMeaning("value", tuple(range(1, 151)), _ade_names(scan), (0,), ignored_seen=True)
    return None


def is_voc(found: MaskSet) -> bool:
    """Return whether the masks are Pascal VOC's, whose photos are named by a year and a number."""
    return {"segmentation", "class"} <= {*found.words} and all(
        re.fullmatch(r"(20(0[7-9]|1[0-2])_|00)\d{4,6}", stem_of(name)) for name in found.masks
    )


def voc_colours(indices: Iterable[int]) -> list[int]:
    """Return the colours of these indices in VOC's palette, which spreads an index's bits over R, G and B."""
    return [sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8)) for index in indices]


def _ade_names(scan: Scan) -> tuple[str, ...]:
    lines = scan.text(ADE_LIST, 1 << 20).splitlines()[1:151] if scan.source.is_file(ADE_LIST) else []
    names = tuple(line.split(None, 4)[-1].strip() for line in lines if line.strip())
    return names if len(set(names)) == 150 else tuple(map(str, range(1, 151)))

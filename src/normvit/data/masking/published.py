"""The classes of public sets whose files do not name them."""

import re
from collections.abc import Iterable

from normvit.data.discovery.scan import Scan
from normvit.data.masking.pairs import Layer
from normvit.data.sources.names import stem_of
from normvit_runtime.read_options import MaskMeaning

ADE_LIST = "objectInfo150.txt"
VOC_CLASSES = [
    "background",
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]
# The 19 classes that are scored, by their label ids.
CITYSCAPES = {7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"}
CITYSCAPES |= {20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"}
CITYSCAPES |= {27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}


def published_meaning(scan: Scan, layer: Layer) -> tuple[str, MaskMeaning] | None:
    """The set's name, and its meaning."""
    names = tuple(CITYSCAPES.values())
    if "labeltrainids" in layer.words:
        return "Cityscapes", MaskMeaning("value", tuple(range(19)), names, (255,), ignored_seen=True)
    if "labelids" in layer.words:
        ignored = (255, *(value for value in range(34) if value not in CITYSCAPES))
        return "Cityscapes", MaskMeaning("value", tuple(CITYSCAPES), names, ignored, ignored_seen=True)
    is_ade = scan.source.is_file(ADE_LIST) or all(name.rpartition("/")[2].startswith("ADE_") for name in layer.masks)
    if is_ade and scan.read_options.ignore_index in (None, 0):
        return "ADE20K", MaskMeaning("value", tuple(range(1, 151)), _ade_names(scan), (0,), ignored_seen=True)
    return None


def is_voc(layer: Layer) -> bool:
    """VOC's own photos are named by their year and a number."""
    return {"segmentation", "class"} <= {*layer.words} and all(
        re.fullmatch(r"(20(0[7-9]|1[0-2])_|00)\d{4,6}", stem_of(name)) for name in layer.masks
    )


def voc_colours(indices: Iterable[int]) -> list[int]:
    """VOC's palette deals an index's bits to red, green and blue in turn, from the top down."""
    return [sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8)) for index in indices]


def _ade_names(scan: Scan) -> tuple[str, ...]:
    lines = scan.text(ADE_LIST, 1 << 20).splitlines()[1:151] if scan.source.is_file(ADE_LIST) else []
    names = tuple(line.split(None, 4)[-1].strip() for line in lines if line.strip())
    return names if len(set(names)) == 150 else tuple(map(str, range(1, 151)))

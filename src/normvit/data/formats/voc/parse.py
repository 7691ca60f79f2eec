"""Parses Pascal VOC's XML files."""

import io
import math
import re
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from normvit.data.discovery.scan import Scan
from normvit.data.discovery.sidecars import images_of
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.boxes import number, rotated
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.object_collector import LabelledObject, ObjectCollector, class_name, is_ignored

MAX_BYTES, MAX_DEPTH = 16 << 20, 32
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _VocFile(NamedTuple):
    """The contents of one VOC XML file. Rotated boxes are kept apart, since only upright ones may be 1-based."""

    image: str
    size: tuple[int, int] | None
    upright: list[LabelledObject]
    rotated: list[LabelledObject]


def read(scan: Scan, files: list[str]) -> DataSet:
    """Read the XML files, and pair each with its image."""
    collector, parsed, encodings = ObjectCollector(scan.source), dict[str, _VocFile](), list[str]()
    for file in files:
        with collector.reading(file):
            if (root := _load_xml(scan, file, encodings)).tag == "annotation":
                parsed[file] = _parse(root)
    collector.notes += encodings[:1]
    # VOC counts pixels from 1, and includes the last. A tool that counts from 0 shows it by a 0 or a fraction.
    corners = (value for voc in parsed.values() for one in voc.upright for value in one.box[:2])
    shift = int(all(value >= 1 and value.is_integer() for value in corners))
    images = images_of(scan, {file: voc.image for file, voc in parsed.items()}, collector.notes, collector.faults)
    for file, image in images.items():
        moved = [o._replace(box=(o.box[0] - shift, o.box[1] - shift, *o.box[2:])) for o in parsed[file].upright]
        collector.add(image, parsed[file].size or collector.size(image), moved + parsed[file].rotated)
    return with_listed_splits(collector.dataset("Pascal VOC", images), scan)


def _load_xml(scan: Scan, file: str, notes: list[str]) -> Element:
    """Return the file's root element, with all tags in lower case and without a namespace."""
    # A file that was saved again as Unicode keeps its old declaration, so only a declared code page is passed on.
    declared = re.search(rb"(?i)<\?xml[^>]*encoding=.(?!utf)([\w-]+)", scan.first_bytes(file, 200))
    text, depth = scan.text(file, MAX_BYTES, notes, declared[1].decode() if declared else None), 0
    try:
        for event, element in iterparse(io.StringIO(re.sub(r"^\s*<\?xml[^>]*>", "", text)), ("start", "end")):
            depth += 1 if event == "start" else -1
            element.tag = element.tag.rpartition("}")[2].lower()
            if depth > MAX_DEPTH:
                raise ValueError(f"it is nested over the limit of {MAX_DEPTH} levels")
    except DefusedXmlException:
        raise ValueError("it defines XML entities, which are never expanded. Remove them") from None
    except ParseError as error:
        raise ValueError(f"it is not valid XML: {error}") from None
    return element


def _parse(root: Element) -> _VocFile:
    width, height = (int(number((root.findtext(f"size/{side}") or "").strip() or 0)) for side in ("width", "height"))
    voc = _VocFile(
        (root.findtext("filename") or "").strip(), (width, height) if min(width, height) > 0 else None, [], []
    )
    for count, entry in enumerate(root.findall("object"), 1):
        # CVAT keeps a box's rotation under <attributes>.
        fields = {one.findtext("name", ""): one.findtext("value") for one in entry.findall("attributes/attribute")}
        fields |= {child.tag: (child.text or "").strip() for child in entry}
        name, degrees = class_name(entry.findtext("name")), number(fields.get("rotation") or 0) % 360
        if name and "robndbox" in fields:
            # roLabelImg writes the centre, the size and an angle in radians.
            x, y, w, h, angle = (number(entry.findtext(f"robndbox/{tag}")) for tag in ("cx", "cy", "w", "h", "angle"))
            box, degrees = (x - w / 2, y - h / 2, x + w / 2, y + h / 2), math.degrees(angle)
        elif name and all(entry.find(f"bndbox/{corner}") is not None for corner in _CORNERS):
            x1, y1, x2, y2 = (number(entry.findtext(f"bndbox/{corner}")) for corner in _CORNERS)
            box = x1, y1, x2, y2
        else:
            raise ValueError(f"object {count} needs a name, and a bndbox with {', '.join(_CORNERS)}")
        objects = voc.rotated if degrees or "robndbox" in fields else voc.upright
        objects.append(LabelledObject(name, rotated(box, degrees), crowd=is_ignored(fields)))
    if any(0 < one.box[2] < 1 for one in voc.upright) and all(max(one.box) <= 1 for one in voc.upright):
        raise ValueError("its boxes lie between 0 and 1, and VOC's are in pixels")
    return voc

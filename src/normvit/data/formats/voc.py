"""Pascal VOC: an XML file of boxes for each image."""

import io
import re
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.sidecars import images_of, sidecars
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.boxes import number
from normvit.data.labels.dataset import DataSet
from normvit.data.labels.object_collector import Labelled, ObjectCollector
from normvit.data.labels.objects import ObjectSplit
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical

MAX_BYTES, MAX_DEPTH = 16 << 20, 32
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Document(NamedTuple):
    image: str
    size: tuple[int, int] | None
    objects: list[Labelled]
    difficult: int


def matches(scan: Scan) -> list[Match]:
    files = sidecars(scan, ".xml", re.compile(rb"(?i)<annotation[\s>]|<bndbox"))
    evidence = f"{len(files):,} VOC XML files, such as {next(iter(files), '')}"
    return [Match(evidence, ObjectSplit, lambda: _read(scan, files))] if files else []


def _read(scan: Scan, files: list[str]) -> DataSet:
    collector, documents, encodings = ObjectCollector(scan.source), {}, list[str]()
    for file in files:
        try:
            if (root := _parse(scan, file, encodings)).tag == "annotation":
                documents[file] = _document(root)
        except (ValueError, NormvitError) as error:
            collector.faults.append(
                str(error) if isinstance(error, NormvitError) else f"{scan.source.path(file)}: {error}."
            )
    collector.notes += encodings[:1]
    # VOC counts pixels from 1, and includes the last. A tool that counts from 0 shows it by a 0 or a fraction.
    corners = (value for document in documents.values() for one in document.objects for value in one.box[:2])
    shift = int(all(value >= 1 and value.is_integer() for value in corners))
    images = images_of(
        scan, {file: document.image for file, document in documents.items()}, collector.notes, collector.faults
    )
    for file, image in images.items():
        _, size, objects, difficult = documents[file]
        moved = [one._replace(box=(one.box[0] - shift, one.box[1] - shift, *one.box[2:])) for one in objects]
        collector.add(image, size or collector.size(image), moved)
        collector.oddities.update(
            {"objects are marked difficult, and count like any other": difficult} if difficult else {}
        )
    return with_listed_splits(collector.dataset("Pascal VOC", images), scan)


def _parse(scan: Scan, file: str, notes: list[str]) -> Element:
    """With its tags in lower case and without a namespace."""
    # The declaration may name an encoding that the text is no longer in, so it counts only as a code page.
    declared = re.search(rb"(?i)<\?xml[^>]*encoding=.(?!utf)([\w-]+)", scan.start_of(file, 200))
    text = re.sub(
        r"^\s*<\?xml[^>]*>", "", scan.text(file, MAX_BYTES, notes, declared[1].decode() if declared else None)
    )
    depth = 0
    try:
        for event, element in iterparse(io.StringIO(text), ("start", "end")):
            depth += 1 if event == "start" else -1
            element.tag = element.tag.rpartition("}")[2].lower()
            if depth > MAX_DEPTH:
                raise ValueError(f"it is nested over the limit of {MAX_DEPTH} levels")
    except DefusedXmlException:
        raise ValueError("it defines XML entities, which are never expanded. Remove them") from None
    except ParseError as error:
        raise ValueError(f"it is not valid XML: {error}") from None
    return element


def _document(root: Element) -> _Document:
    width, height = (int(number((root.findtext(f"size/{side}") or "").strip() or 0)) for side in ("width", "height"))
    objects: list[Labelled] = []
    for entry in root.findall("object"):
        name, box = canonical(entry.findtext("name") or ""), entry.find("bndbox")
        if not name or box is None or any(box.find(corner) is None for corner in _CORNERS):
            raise ValueError(f"object {len(objects) + 1} needs a name, and a bndbox with {', '.join(_CORNERS)}")
        x1, y1, x2, y2 = (number(box.findtext(corner)) for corner in _CORNERS)
        objects.append(Labelled(name, (x1, y1, x2, y2)))
    if any(0 < one.box[2] < 1 for one in objects) and all(max(one.box) <= 1 for one in objects):
        raise ValueError("its boxes lie between 0 and 1, and VOC's are in pixels")
    difficult = sum((entry.text or "").strip() == "1" for entry in root.findall("object/difficult"))
    size = (width, height) if min(width, height) > 0 else None
    return _Document((root.findtext("filename") or "").strip(), size, objects, difficult)

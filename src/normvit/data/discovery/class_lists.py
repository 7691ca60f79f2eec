"""Text files that name the classes: a name a line, perhaps with its value or its colour."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from normvit.data.discovery.scan import Scan
from normvit.data.labels.split_names import split_named, words
from normvit.data.sources import ImageSource
from normvit.data.sources.names import join
from normvit_runtime.files.listing import canonical

MAX_BYTES = 1 << 20
_NAMES: tuple[str, ...] = (
    "classes.txt",
    "class_names.txt",
    "labels.txt",
    "_classes.csv",
    "classes.names",
    "obj.names",
    "names.txt",
)
_NAMES += ("_darknet.labels", "labelmap.txt", "label_map.txt", "label_colors.txt", "class_dict.csv", "classes.csv")
_HEADINGS = {"class", "classes", "name", "names", "label", "labels", "category", "categories", "classname", "id"}
_HEADINGS |= {"index", "idx", "value", "pixel", "r", "g", "b", "rgb", "color", "colour", "list", "of"}
_BYTE = r"(\d{1,3})"
_RGB = rf"\(?{_BYTE}[\s,;]+{_BYTE}[\s,;]+{_BYTE}\)?"
_COLOUR_FIRST = re.compile(rf"{_RGB}[\s,;:]+(\D.*)")
_COLOUR_LAST = re.compile(rf"(?:\d+[\s,;:]+)?(.*?[^\s,;:])[\s,;:]+\"?{_RGB}\"?(?::.*)?")
_VALUE_FIRST = re.compile(r"(\d{1,5})\s*[\s,:;]\s*(.+)")
_VALUE_LAST = re.compile(r"(.*?\S)\s*[,:;=\t]\s*(\d{1,5})")


class ClassList(NamedTuple):
    file: str
    names: list[str]
    # Each one's stored value, or its colour as 0xRRGGBB, where the file gives them.
    values: list[int] | None = None
    colours: list[int] | None = None


def find_class_list(scan: Scan, folders: Iterable[str], notes: list[str]) -> ClassList | None:
    """The first that lies in one of the folders, in a folder above those, or beside the split that was given."""
    places = ["", *folders]
    places += ["/".join(parts[:depth]) for parts in (p.split("/") for p in places) for depth in range(1, len(parts))]
    for folder in dict.fromkeys(places):
        present = {name.lower(): name for name in scan.inventory.folders[folder].others()}
        if name := next((present[name] for name in _NAMES if name in present), None):
            return _parse(scan, join(folder, name), notes)
    if _is_one_split(scan.source):
        return next((_parse(scan, f"../{n}", notes) for n in _NAMES if scan.source.is_file(f"../{n}")), None)
    return None


def _is_one_split(source: ImageSource) -> bool:
    return bool(split_named(source.root.resolve().name))


def _parse(scan: Scan, file: str, notes: list[str]) -> ClassList | None:
    lines = [canonical(line).rstrip(",;\t ") for line in scan.text(file, MAX_BYTES, notes).splitlines()]
    lines = [line for line in lines if line and not line.lower().startswith("pixel value")]
    # LabelMe's list starts with a name that has no value.
    lines = [line for line in lines if line != "__ignore__" and not line.startswith(("# ", "sep="))]
    if lines and _is_heading(lines[0]):
        notes.append(f"the first line of {scan.source.path(file)}, {lines.pop(0)!r}, is taken for a heading")
    if not lines:
        return None
    for pattern, name, first in ((_COLOUR_FIRST, 4, 1), (_COLOUR_LAST, 1, 2)):
        if found := _all_match(pattern, lines):
            colours = [int(m[first]) << 16 | int(m[first + 1]) << 8 | int(m[first + 2]) for m in found]
            return ClassList(file, [m[name].strip('"') for m in found], colours=colours)
    for pattern, name, value in ((_VALUE_FIRST, 2, 1), (_VALUE_LAST, 1, 2)):
        found = _all_match(pattern, lines)
        # Names such as "20 km" and "30 km" start with numbers too, but values start at 0 or 1.
        # And "1 euro" and "2 euro" would be left with one name.
        distinct = len({m[value] for m in found}) == len(found) and len({m[name] for m in found}) >= min(len(found), 2)
        if found and distinct and min(int(m[value]) for m in found) <= 1:
            return ClassList(file, [m[name].strip('"') for m in found], [int(m[value]) for m in found])
    return ClassList(file, [line.strip('"') for line in lines])


def _all_match(pattern: re.Pattern[str], lines: list[str]) -> list[re.Match[str]]:
    """All the lines, or all but a title above three or more. A line too long for a name is none of these."""
    found = [pattern.fullmatch(line) if len(line) < 300 else None for line in lines]
    body = found[1:] if found[0] is None and len(found) > 3 else found
    return [match for match in body if match] if all(body) else []


def _is_heading(line: str) -> bool:
    said = words(line)
    return bool(said) and not any(map(str.isdigit, line)) and set(said) <= _HEADINGS and max(map(len, said)) > 1

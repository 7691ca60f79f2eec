"""Finds and parses text files that name the classes: a name a line, perhaps with its value or its colour."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from normvit.data.discovery.scan import Scan
from normvit.data.labels.split_names import split_named, words
from normvit.data.sources.names import join, parent_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical

MAX_BYTES = 1 << 20
_NAMES = ["classes.txt", "class_names.txt", "labels.txt", "_classes.csv", "classes.names", "obj.names", "names.txt"]
_NAMES += ["_darknet.labels", "labelmap.txt", "label_map.txt", "label_colors.txt", "class_dict.csv", "classes.csv"]
_HEADINGS = {"class", "classes", "name", "names", "label", "labels", "category", "categories", "classname", "id"}
_HEADINGS |= {"index", "idx", "value", "pixel", "r", "g", "b", "rgb", "color", "colour", "list", "of"}
_RGB = r"\(?(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})\)?"
_COLOUR_FIRST = re.compile(rf"{_RGB}[\s,;:]+(\D.*)")
_COLOUR_LAST = re.compile(rf"(?:\d+[\s,;:]+)?(.*?[^\s,;:])[\s,;:]+\"?{_RGB}\"?(?::.*)?")
_VALUE_FIRST = re.compile(r"(\d{1,5})(?:\s*[\s,:;]\s*(.+))?")
_VALUE_LAST = re.compile(r"(.*?\S)\s*[,:;=\t]\s*(\d{1,5})")


class ClassList(NamedTuple):
    """The class names in a file, with each one's value, or its colour as 0xRRGGBB, where the file gives them."""

    file: str
    names: list[str]
    values: list[int] | None = None
    colours: list[int] | None = None

    def by_value(self) -> dict[int, str]:
        return dict(zip(self.values or range(len(self.names)), self.names, strict=True))


def find_class_list(
    scan: Scan, folders: Iterable[str], notes: list[str], used: Set[int] = frozenset()
) -> ClassList | None:
    """Return the class list of these folders, whose labels hold the values `used`. Several lists must agree."""
    files = dict.fromkeys(filter(None, nearest_class_lists(scan, folders).values()))
    lists = [listed for file in files if (listed := read_class_list(scan, file, notes, used))]
    longest = max(lists, key=lambda listed: len(listed.names), default=None)
    entries = [{*zip(one.colours or one.by_value(), one.names, strict=True)} for one in lists]
    for listed, own in zip(lists, entries, strict=True):
        if longest and not own <= entries[lists.index(longest)]:
            first, second = scan.source.path(longest.file), listed.file
            raise NormvitError(
                f"{first} and {second} number the classes differently. Relabel to one list, and keep that."
            )
    return longest


def distinct_names(names: Mapping[int, str]) -> dict[int, str]:
    """Return class names by value, with the value appended to each name that occurs more than once."""
    counts = Counter(names.values())
    return {value: name if counts[name] == 1 else f"{name} ({value})" for value, name in names.items() if name}


def nearest_class_lists(scan: Scan, folders: Iterable[str]) -> dict[str, str | None]:
    """Map each folder to the nearest file of class names in or above it that is not empty, or to None.

    If the data's own folder is named as a split, the folder above it is searched too.
    """
    found: dict[str, str | None] = {}

    def nearest(folder: str) -> str | None:
        if folder not in found:
            contents, parent = scan.inventory.folders.get(folder), parent_of(folder)
            actual = {name.lower(): name for name in contents.others()} if contents else {}
            files = [join(folder, actual.get(name, name)) for name in _NAMES if name in actual or not contents]
            if not folder and split_named(scan.source.root.resolve().name):
                files += [f"../{name}" for name in _NAMES]
            # A folder that data.yaml names outside the root takes no list from the root.
            is_top = not folder or (not contents and (not parent or folder.endswith("..")))
            file = next((file for file in files if scan.text_start(file)), None)
            found[folder] = file or (None if is_top else nearest(parent))
        return found[folder]

    return {folder: nearest(folder) for folder in folders}


def read_class_list(
    scan: Scan, file: str, notes: list[str], used: Set[int], has_heading: bool = True
) -> ClassList | None:
    """Parse a class list for labels that hold the values `used`. Returns None for an empty file.

    Without `has_heading`, a plain list is read as YOLO defines it, where even a first line `name` is a class.
    """
    lines = [canonical(line).rstrip(",;\t ") for line in scan.text(file, MAX_BYTES, notes).splitlines()]
    # LabelMe's list starts with a name that has no value.
    lines = [
        line for line in lines if line != "__ignore__" and not line.lower().startswith(("# ", "sep=", "pixel value"))
    ]
    heading = next(filter(None, lines), "")
    body = lines[lines.index(heading) + 1 :] if heading and _is_heading(heading) else lines
    table = _parse_table(file, [line for line in body if line])
    # In YOLO, lines such as "1 way" and "2 way" are whole names if the labels use a class 0.
    if table and (has_heading or 0 in table.by_value() or 0 not in used):
        return table
    if body is not lines and (has_heading or file.lower().endswith(".csv")):
        notes.append(f"the first line of {scan.source.path(file)}, {heading!r}, is taken for a heading")
        lines = body
    names = {value: name for value, line in enumerate(lines) if (name := line.strip('"'))}
    # A blank line keeps its number, unless the labels use that number and so show it to be mere spacing.
    has_gaps = used and used <= names.keys() and max(names) >= len(names)
    return ClassList(file, list(names.values()), list(names) if has_gaps else None) if names else None


def _parse_table(file: str, lines: list[str]) -> ClassList | None:
    """Parse lines that each give a colour or a value with the name. Returns None for a plain list of names."""
    for pattern, name, red in ((_COLOUR_FIRST, 4, 1), (_COLOUR_LAST, 1, 2)):
        if found := _match_all(pattern, lines, name):
            colours = [int(m[red]) << 16 | int(m[red + 1]) << 8 | int(m[red + 2]) for m in found]
            return ClassList(file, [m[name].strip('"') for m in found], colours=colours)
    for pattern, name, value in ((_VALUE_FIRST, 2, 1), (_VALUE_LAST, 1, 2)):
        found = _match_all(pattern, lines, name)
        # "20 km" and "30 km" are names, since values start at 0 or 1. So are "1 euro" and "2 euro", since names differ.
        distinct = len({m[value] for m in found}) == len(found) and len({m[name] for m in found}) >= min(len(found), 2)
        if 2 * len(found) > len(lines) and distinct and min(int(m[value]) for m in found) <= 1:
            return ClassList(file, [m[name].strip('"') for m in found], [int(m[value]) for m in found])
    return None


def _match_all(pattern: re.Pattern[str], lines: list[str], name: int) -> list[re.Match[str]]:
    """Return the matches with a `name` group, if every line matches, or all but a title above three or more."""
    found = [pattern.fullmatch(line) if len(line) < 300 else None for line in lines]
    body = found[1:] if len(found) > 3 and found[0] is None else found
    return [match for match in body if match and (match[name] or "").strip('"')] if all(body) else []


def _is_heading(line: str) -> bool:
    """Return whether a line holds only the words of column headings, such as "id,name"."""
    found = words(line)
    return bool(found) and not any(map(str.isdigit, line)) and set(found) <= _HEADINGS and max(map(len, found)) > 1

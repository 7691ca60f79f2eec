"""YOLO's data.yaml: the names of the classes, and where each split is. Nothing in it is ever run."""

import os
import posixpath
import re
from typing import Any, NamedTuple

import yaml

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.scan import Scan
from normvit.data.discovery.split_lists import MAX_LIST_BYTES
from normvit.data.labels.split_names import SPLIT_NAMES, split_named
from normvit.data.sources.names import parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical, is_image

SUFFIXES = (".yaml", ".yml")
MAX_BYTES, MAX_DEPTH = 1 << 20, 32


class Config(NamedTuple):
    files: list[str]
    names: dict[int, str]
    # Each image's split. Empty where the file's paths do not tell.
    splits: dict[str, str]
    keypoints: bool


def find(scan: Scan, notes: list[str]) -> Config | None:
    files = [scan.file] if scan.file else list(scan.inventory.ending_in(*SUFFIXES, depth=2))
    # A model's own YAML file has nc too.
    files = files if scan.file else _stating(scan, files, b"names") or _stating(scan, files, b"nc")
    # Given a folder that it mentions, the names are still in the file above.
    if not files and os.fsencode(f"{scan.source.root.resolve().name}/") in scan.start_of("../data.yaml", MAX_BYTES):
        return Config([], _names(_load(scan, "../data.yaml", notes), scan.source.path("../data.yaml")), {}, False)
    if not files:
        return None
    ranks = {
        file: (file.count("/"), posixpath.basename(file).lower() not in ("data.yaml", "dataset.yaml")) for file in files
    }
    if len(best := [file for file in files if ranks[file] == min(ranks.values())]) > 1:
        raise NormvitError(f"{scan.source.root} has several YOLO files, {some_of(best)}. Give one as DATA.")
    document = _load(scan, best[0], notes)
    splits = _splits(scan, best[0], document, best, notes)
    return Config(best, _names(document, scan.source.path(best[0])), splits, "kpt_shape" in document)


def _stating(scan: Scan, files: list[str], key: bytes) -> list[str]:
    return [file for file in files if re.search(rb"(?i)\b%s\W?\s*:" % key, scan.start_of(file, MAX_BYTES))]


def _load(scan: Scan, file: str, notes: list[str]) -> dict[str, Any]:
    text, path, depth = scan.text(file, MAX_BYTES, notes), scan.source.path(file), 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise NormvitError(f"{path} is nested over the limit of {MAX_DEPTH} levels.")
        # This loader makes only text, lists and mappings, so the classes `no` and `007` stay as they are written.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise NormvitError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise NormvitError(f"{path} does not give names, train and val as YOLO's data.yaml does.")
    return {key.strip().lower(): value for key, value in document.items()}


def _names(document: dict[str, Any], path: str) -> dict[int, str]:
    names = document.get("names") or []
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(str(key).isdecimal() and isinstance(name, str) for key, name in pairs):
        raise NormvitError(f"In {path}, names must be a list of names, or a name for each class number.")
    if pairs and isinstance(stated := document.get("nc"), str) and stated.isdecimal() and int(stated) != len(pairs):
        raise NormvitError(f"{path} says nc: {stated}, but has {len(pairs)} names. Mend one.")
    return {int(key): canonical(name) for key, name in pairs}


def _splits(scan: Scan, file: str, document: dict[str, Any], used: list[str], notes: list[str]) -> dict[str, str]:
    members: dict[str, list[str]] = {}
    base = document.get("path") if isinstance(document.get("path"), str) else ""
    for key, value in document.items():
        entries = value if isinstance(value, list) else [value]
        for entry in entries if key in SPLIT_NAMES else ():
            if isinstance(entry, str) and entry not in ("", "null", "~"):
                if found := _images(scan, parent_of(file), f"{base}/{entry}", used):
                    members.setdefault(SPLIT_NAMES[key], []).extend(found)
                else:
                    notes.append(f"{scan.source.path(file)} puts {key} in {entry}, where there are no images")
    if "train" not in members:
        return {}
    splits = dict.fromkeys(members.pop("train"), "train")
    for split in sorted(members, reverse=True):
        if shared := sum(image in splits for image in members[split]):
            notes.append(f"{shared:,} images of the {split} split are in an earlier split too, and count only there")
        splits |= {image: split for image in members[split] if image not in splits}
    return splits


def _images(scan: Scan, beside: str, entry: str, used: list[str]) -> list[str]:
    """Paths are often another machine's, or from another folder, so the longest ending that exists is meant."""
    parts = [part for part in entry.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    folders = {folder.lower(): folder for folder in scan.inventory.folders}
    for start in range(len(parts)):
        ending = "/".join(parts[start:])
        # Without its split, a path such as images would be every split's.
        if start and any(map(split_named, parts[start - 1 : start])) and not any(map(split_named, parts[start:])):
            break
        if scan.source.is_file(name := posixpath.join(beside, ending)):
            used.append(name)
            finder, lines = Finder.of(scan.inventory), map(str.strip, scan.text(name, MAX_LIST_BYTES).splitlines())
            found = (finder.matches(line, parent_of(name), anywhere=True) for line in lines if is_image(line))
            return [fitting[0] for fitting in found if len(fitting) == 1]
        fitting = [key for key in folders if key == posixpath.join(beside, ending).lower()]
        fitting = fitting or [key for key in folders if f"/{key}".endswith(f"/{ending.lower()}")]
        if len(fitting := [key for key in fitting if scan.inventory.image_count(folders[key])]) == 1:
            return list(scan.inventory.images(folders[fitting[0]]))
    return []

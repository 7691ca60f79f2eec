"""Finds the JSON files that look like COCO's, by their names and first bytes."""

import re

from normvit.data.discovery.scan import Match, Scan
from normvit.data.discovery.sidecars import LABELME_PATTERN
from normvit.data.formats.coco.dataset import read
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.split_names import split_in
from normvit.data.sources.names import join
from normvit_runtime.console import some_of

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_KEYS = (b'"images"', b'"annotations"', b'"categories"', b'"file_name"', b'"image_id"')
_COCO_NAME = re.compile(r"coco(?!_.*\d{6})|instances", re.IGNORECASE)
# A folder with more JSON files than this has one for each image, so only files with a COCO-like name are opened.
_MAX_FILES = 50


def matches(scan: Scan) -> list[Match]:
    files = _coco_files(scan)
    return [Match(f"COCO JSON in {some_of(files)}", ObjectSplit, lambda: read(scan, files))] if files else []


def _coco_files(scan: Scan) -> list[str]:
    """Return the COCO files in the root, and in the folders of annotations and of splits."""
    if scan.file:
        return [scan.file] if scan.file.lower().endswith(".json") else []
    found = []
    for folder, contents in scan.inventory.folders.items():
        parts, count = folder.split("/") if folder else [], contents.suffixes[".json"]
        if not count or len(parts) > 2 or not all(p.lower().startswith("annot") or split_in(p) for p in parts):
            continue
        for name in contents.others():
            named = _COCO_NAME.search(name)
            if name.lower().endswith(".json") and not name.startswith(_OTHER_TASKS) and (named or count <= _MAX_FILES):
                start = scan.first_bytes(join(folder, name), 1 << 20)
                if not LABELME_PATTERN.search(start) and (named or sum(key in start for key in _KEYS) > 1):
                    found.append(join(folder, name))
    return found

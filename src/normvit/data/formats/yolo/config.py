"""Finds and parses YOLO's data.yaml. Nothing in it is ever run."""

import math
import os
import posixpath
import re
from typing import Any, NamedTuple

import yaml

from normvit.data.discovery.scan import Scan
from normvit.data.labels.split_names import SPLIT_NAMES, split_named
from normvit.data.sources import LooseFiles
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.listing import canonical

SUFFIXES = (".yaml", ".yml")
MAX_BYTES, MAX_DEPTH = 1 << 20, 32


class Config(NamedTuple):
    """The contents of a data.yaml. `entries` are (split, folder or list file), relative to `path`."""

    file: str
    names: dict[int, str]
    path: str
    entries: list[tuple[str, str]]
    # How many numbers follow each box in a pose data set, or 0.
    keypoint_values: int


class _TextLoader(yaml.BaseLoader):
    """Loads every scalar as text, so that the classes `no` and `007` stay as written. YAML's null becomes ""."""

    def construct_scalar(self, node: Any) -> Any:
        return "" if not node.style and node.value in ("~", "null", "Null", "NULL") else node.value


def find_config(scan: Scan, notes: list[str]) -> Config | None:
    """Return the data.yaml that was given, or that lies in the data, or above it where the data is one split."""
    files = [scan.file] if scan.file else list(scan.inventory.ending_in(*SUFFIXES, depth=2))
    if not scan.file:
        # A model's own YAML file has nc too, so a file with names comes first.
        files = _containing(scan, files, rb"\bnames\W?\s*:") or _containing(scan, files, rb"\bnc\W?\s*:")
    if not files and isinstance(scan.source, LooseFiles):
        folder = scan.source.root.resolve().name
        above = [f"../{name}" for name in (scan.source.listing("..")[1] if split_named(folder) else ["data.yaml"])]
        above = _containing(scan, [file for file in above if file.endswith(SUFFIXES)], rb"\b(names|nc)\W?\s*:")
        files = _containing(scan, above, rb"\b%s(/|\\|['\"]?\s*$)" % re.escape(os.fsencode(folder)))
    if not files:
        return None
    ranks = {f: (f.count("/"), posixpath.basename(f).lower() not in ("data.yaml", "dataset.yaml")) for f in files}
    if len(best := [file for file in files if ranks[file] == min(ranks.values())]) > 1:
        raise NormvitError(f"{scan.source.root} has several YOLO files, {some_of(best)}. Give one as DATA.")
    config = _parse(scan.text(best[0], MAX_BYTES, notes), best[0], scan.source.path(best[0]))
    return config._replace(entries=[]) if config.file.startswith("../") else config


def _containing(scan: Scan, files: list[str], pattern: bytes) -> list[str]:
    return [file for file in files if re.search(b"(?im)" + pattern, scan.first_bytes(file, MAX_BYTES))]


def _parse(text: str, file: str, path: str) -> Config:
    document = _load(text.replace(":\xa0", ": "), path)  # Text pasted from a web page has hard spaces.
    names, count, shape = (document.get(key) or [] for key in ("names", "nc", "kpt_shape"))
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(str(key).isdecimal() and isinstance(name, str) for key, name in pairs):
        raise NormvitError(f"In {path}, names must be a list of names, or a name for each class number.")
    if pairs and str(count).isdecimal() and int(str(count)) != len(pairs):
        raise NormvitError(f"{path} says nc: {count}, but has {len(pairs)} names. Correct one of them.")
    if not isinstance(shape, list) or len(shape) > 2 or not all(str(side).isdecimal() for side in shape):
        raise NormvitError(f"In {path}, kpt_shape must be two numbers, such as [17, 3].")
    entries = [
        (SPLIT_NAMES[key], entry.replace("\\", "/"))
        for key, value in document.items()
        for entry in (value if isinstance(value, list) else [value])
        if key in SPLIT_NAMES and entry and isinstance(entry, str)
    ]
    named = {int(key): canonical(name) for key, name in pairs}
    root = document["path"].replace("\\", "/") if isinstance(document.get("path"), str) else ""
    return Config(file, named, root, entries, math.prod(map(int, shape or [0])))


def _load(text: str, path: str) -> dict[str, Any]:
    depth = 0
    try:
        for event in yaml.parse(text, _TextLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise NormvitError(f"{path} is nested over the limit of {MAX_DEPTH} levels.")
        document = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise NormvitError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise NormvitError(f"{path} does not give names, train and val as YOLO's data.yaml does.")
    return {canonical(key).lower(): value for key, value in document.items()}

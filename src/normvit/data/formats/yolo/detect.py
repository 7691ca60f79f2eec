"""Finds the text files that look like YOLO labels."""

from itertools import islice

from normvit.data.discovery.scan import Match, NearMiss, Scan, Strength
from normvit.data.formats.yolo.config import SUFFIXES
from normvit.data.formats.yolo.dataset import label_files, read
from normvit.data.formats.yolo.parse import LINE
from normvit.data.labels.objects import ObjectSplit
from normvit.data.sources.names import join

_MAX_SAMPLED, _SAMPLED_IN_A_FOLDER = 200, 30


def matches(scan: Scan) -> list[Match]:
    def match(evidence: str, strength: Strength = Strength.CERTAIN) -> list[Match]:
        return [Match(evidence, ObjectSplit, lambda: read(scan), strength)]

    if scan.file:
        return match(f"the YOLO settings in {scan.file}") if scan.file.lower().endswith(SUFFIXES) else []
    if not _has_label_lines(scan):
        # Reading empty labels fails, which keeps their folders from being taken for classes.
        return match("empty YOLO label files", Strength.LIKELY) if _has_only_empty_labels(scan) else []
    if not (files := label_files(scan)):
        raise NearMiss(f"No YOLO label file under {scan.source.root} has the name of an image.")
    return match(f"{len(files):,} YOLO label files, such as {next(iter(files))}")


def _has_label_lines(scan: Scan) -> bool:
    """Return whether a sample of the text files holds a line of a class number and four coordinates."""
    folders = [item for item in scan.inventory.folders.items() if item[1].suffixes[".txt"]]
    for folder, contents in folders[:: -(-len(folders) // _MAX_SAMPLED) or 1]:
        starts = (scan.text_start(join(folder, name)) for name in contents.others() if name.lower().endswith(".txt"))
        if any(map(LINE.search, islice(filter(None, starts), _SAMPLED_IN_A_FOLDER))):
            return True
    return False


def _has_only_empty_labels(scan: Scan) -> bool:
    """Return whether the images' text files are all empty, yet are in a labels folder or cover half the images."""
    if all(scan.text_start(file) for file in islice(scan.inventory.ending_in(".txt"), _MAX_SAMPLED)):
        return False
    files = label_files(scan)
    meant = 2 * len(files) >= scan.inventory.image_count() or any("labels" in file.split("/") for file in files)
    return bool(files) and meant and not any(scan.text_start(file) for file in files)

"""Finds the text files that look like YOLO labels."""

import re
from itertools import islice

from normvit.data.discovery.pairing import pair
from normvit.data.discovery.scan import Scan, once_per_scan
from normvit.data.sources.names import image_stem_of, join, parent_of

_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+-?[\d.,]+([eE][-+]?\d+)?){4}", re.MULTILINE)
_MAX_SAMPLED, _SAMPLED_IN_A_FOLDER = 200, 30


@once_per_scan
def label_files(scan: Scan) -> dict[str, list[str]]:
    """Return each text file that has the name of an image, with the images that it could be for."""
    fitting = pair(scan.inventory.images(), scan.inventory.ending_in(".txt"), label_key=image_stem_of)
    return {text: images for text, images in fitting.items() if images}


def has_label_lines(scan: Scan) -> bool:
    """Return whether a sample of the text files holds a line of a class number and four coordinates."""
    folders = [item for item in scan.inventory.folders.items() if item[1].suffixes[".txt"]]
    for folder, contents in folders[:: -(-len(folders) // _MAX_SAMPLED) or 1]:
        starts = (scan.text_start(join(folder, name)) for name in contents.others() if name.lower().endswith(".txt"))
        if any(map(_LINE.search, islice(filter(None, starts), _SAMPLED_IN_A_FOLDER))):
            return True
    return False


def orphans(scan: Scan) -> list[str]:
    """Return the label files that lie among the paired ones, but have no image of their name."""
    folders = {*map(parent_of, paired := label_files(scan))}
    unpaired = (file for file in scan.inventory.ending_in(".txt") if file not in paired and parent_of(file) in folders)
    return [file for file in unpaired if _LINE.search(scan.text_start(file))]


def has_only_empty_labels(scan: Scan) -> bool:
    """Return whether the images' text files are all empty, and too many or too well placed to be strays."""
    if all(scan.text_start(file) for file in islice(scan.inventory.ending_in(".txt"), _MAX_SAMPLED)):
        return False
    files = label_files(scan)
    meant = 2 * len(files) >= scan.inventory.image_count() or any("labels" in file.split("/") for file in files)
    return bool(files) and meant and not any(scan.text_start(file) for file in files)

"""Finds label files that each describe one image, as VOC's and LabelMe's do, and pairs them with their images."""

import re
from collections.abc import Container

from normvit.data.discovery.finder import Finder
from normvit.data.discovery.pairing import pair
from normvit.data.discovery.scan import Scan
from normvit.data.sources.names import image_stem_of, join, parent_of
from normvit_runtime.console import some_of

# With its keys sorted, a LabelMe file starts with the whole image.
LABELME_PATTERN = re.compile(rb'"(?:shapes|imagePath|imageData)"\s*:')
_SNIFFED_FILES, _SNIFFED_BYTES = 5, 1 << 16


def sidecars(scan: Scan, suffix: str, sign: re.Pattern[bytes]) -> list[str]:
    """Return the files with this suffix, from each folder whose first few such files match the pattern `sign`."""
    found: list[str] = []
    for folder, contents in () if scan.file else scan.inventory.folders.items():
        if contents.suffixes[suffix]:
            files = [join(folder, name) for name in contents.others() if name.lower().endswith(suffix)]
            if any_file_matches(scan, files, sign):
                found += files
    return found


def any_file_matches(scan: Scan, files: list[str], sign: re.Pattern[bytes]) -> bool:
    """Return whether the start of any of the first few files matches the pattern `sign`."""
    return any(sign.search(scan.first_bytes(file, _SNIFFED_BYTES)) for file in files[:_SNIFFED_FILES])


def images_of(
    scan: Scan, named: dict[str, str], notes: list[str], faults: list[str], embedding: Container[str] = ()
) -> dict[str, str]:
    """Return each label file's image: the one of the same name, or else the one that the file gives in `named`.

    The files in `embedding` hold a copy of their image, which is used where no image file has their name.
    """
    found, missing = {}, []
    for file, fitting in pair(scan.inventory.images(), named, label_key=image_stem_of).items():
        if not fitting and file in embedding:
            fitting = [file]
        if len(fitting) != 1 and named[file]:
            by_name = Finder.of(scan.inventory).matches(named[file], parent_of(file), anywhere=True)
            fitting = [image for image in by_name if image in fitting or not fitting] or fitting
        if len(fitting) > 1:
            faults.append(f"{scan.source.path(file)} could be for {some_of(fitting, 3)}. Move it beside one.")
        elif fitting:
            found[file] = fitting[0]
        else:
            missing.append(file)
    if missing:
        notes.append(f"{len(missing):,} label files have no image file and are left out: {some_of(missing, 3)}")
    return found

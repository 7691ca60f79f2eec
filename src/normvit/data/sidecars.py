"""Label files that each describe one image."""

import re
from collections.abc import Container

from normvit.console import some_of
from normvit.data.files import image_stem_of, join, parent_of
from normvit.data.finder import Finder
from normvit.data.pairing import pair
from normvit.data.query import Query

# With its keys sorted, a LabelMe file starts with the whole image.
LABELME_SIGN = re.compile(rb'"(?:shapes|imagePath|imageData)"\s*:')
_SNIFFED_FILES, _SNIFFED_BYTES = 5, 1 << 16


def sidecars(query: Query, suffix: str, sign: re.Pattern[bytes]) -> list[str]:
    """The files with a suffix, of every folder in which the first few show the sign of a format."""
    found: list[str] = []
    for folder, contents in () if query.file else query.inventory.folders.items():
        if contents.suffixes[suffix]:
            files = [join(folder, name) for name in contents.others() if name.lower().endswith(suffix)]
            if shows(query, files, sign):
                found += files
    return found


def shows(query: Query, files: list[str], sign: re.Pattern[bytes]) -> bool:
    return any(sign.search(query.start_of(file, _SNIFFED_BYTES)) for file in files[:_SNIFFED_FILES])


def images_of(
    query: Query, named: dict[str, str], notes: list[str], faults: list[str], embedding: Container[str] = ()
) -> dict[str, str]:
    """Each label file's image: the one of the same name, or else the one that it names, which may be stale.

    The files in `embedding` hold a copy of their image, and stand for it themselves where no image file is surely it.
    """
    found, missing = {}, []
    for file, fitting in pair(query.inventory.images(), named, label_key=image_stem_of).items():
        if not fitting and file in embedding:
            fitting = [file]
        if len(fitting) != 1 and named[file]:
            by_name = Finder.of(query.inventory).matches(named[file], parent_of(file), anywhere=True)
            fitting = [image for image in by_name if image in fitting or not fitting] or fitting
        if len(fitting) > 1:
            faults.append(f"{query.source.path(file)} could be for {some_of(fitting, 3)}. Move it beside one.")
        elif fitting:
            found[file] = fitting[0]
        else:
            missing.append(file)
    if missing:
        notes.append(f"{len(missing):,} label files have no image file and are left out: {some_of(missing, 3)}")
    return found

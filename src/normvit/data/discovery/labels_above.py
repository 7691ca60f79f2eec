"""Advises which folder to give as DATA, when the given one holds images whose labels lie outside it."""

import os
from pathlib import Path

from normvit.data.labels.split_names import is_container, split_named
from normvit.data.sources import ImageSource, LooseFiles

_LABEL_FOLDERS = ("labels", "masks", "annotations", "Annotations")


def advice_on_labels_above(source: ImageSource) -> str | None:
    """Return a message naming the whole data set, if `source` is a part such as images/val or val2017."""
    if not isinstance(source, LooseFiles):
        return None
    given = Path(os.path.abspath(source.root))
    for images in (given, given.parent):
        if not (is_container(images.name) or split_named(images.name)):
            return None
        for labels in (images.parent / name for name in _LABEL_FOLDERS):
            if os.path.isdir(labels):
                whole = images.parent.parent if split_named(images.parent.name) else images.parent
                split = next(filter(None, map(split_named, given.relative_to(whole).parts)), None)
                labels = labels / given.name if os.path.isdir(labels / given.name) else labels
                advice = f"{source.root} holds only images, and their labels seem to be in {labels}. Give {whole}"
                return f"{advice} as DATA" + (f", with --split {split} to evaluate these." if split else ".")
    return None

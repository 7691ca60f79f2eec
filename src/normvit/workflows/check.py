"""Says what a data set holds and what is wrong with it."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from normvit.console import say
from normvit.data.audit import audit
from normvit.data.dataset import DataSet
from normvit.data.layouts import inspect_dataset
from normvit.engine import machine
from normvit.errors import UnreadableImage
from normvit.plots import overlays
from normvit.reporting import pictures

_UNITS = {"classification": "images", "detection": "objects", "segmentation": "pixels"}


def check(
    data: str | os.PathLike[str], *, out: str | os.PathLike[str] | None = None, ignore_index: int | None = None
) -> dict[str, Any]:
    """Read every image and label. `faults` stop training; the other findings do not.

    With `out`, a sheet of labelled samples is drawn in that folder.
    """
    dataset = inspect_dataset(data, ignore_index)
    say(f"reading {sum(map(len, dataset.splits.values())):,} images")
    found, classes = audit(dataset, min(machine.cores(), 8)), dataset.classes
    counts = {name: split.counts(len(classes)) for name, split in dataset.splits.items()}
    used = sum(counts.values(), np.zeros(len(classes))) > 0
    missing = {name: [classes[i] for i in np.flatnonzero(used & (row == 0))] for name, row in counts.items()}
    sides = dict(zip(("width", "height"), np.array(found.sizes).reshape(-1, 2).T, strict=True)) if found.sizes else {}
    sheet = _sheet(dataset) if out is not None else None
    return {
        "task": dataset.task,
        "layout": dataset.layout,
        "classes": classes,
        "unit": _UNITS[dataset.task],
        "splits": {
            name: {"images": len(dataset.splits[name]), "counts": dict(zip(classes, row.tolist(), strict=True))}
            for name, row in counts.items()
        },
        "sizes": {k: {"min": int(x.min()), "median": int(np.median(x)), "max": int(x.max())} for k, x in sides.items()},
        "faults": dataset.faults,
        "unreadable": found.unreadable,
        "duplicates": found.duplicates,
        "copies_within_a_class": found.copies_within_a_class,
        "missing_classes": {name: absent for name, absent in missing.items() if absent},
        "notes": dataset.notes,
        "sheet": pictures.save(sheet, Path(out, "samples.png").expanduser()) if sheet and out is not None else None,
    }


def _sheet(dataset: DataSet) -> Image.Image | None:
    """From every split, and class by class in turn, so that rare classes show too."""
    count, side, columns = (40, 160, 8) if dataset.task == "classification" else (12, 400, 4)
    cells = []
    for name, split in dataset.splits.items():
        shuffled = np.random.RandomState(0).permutation(len(split))
        by_class = shuffled[np.argsort(split.strata()[shuffled], kind="stable")]
        strata = split.strata()[by_class]
        turn = np.arange(len(split)) - np.searchsorted(strata, strata)
        for index in by_class[np.sort(np.argsort(turn, kind="stable")[: count // len(dataset.splits)])].tolist():
            with contextlib.suppress(UnreadableImage):
                image, target = split.read(index, side)
                caption = dataset.classes[target] if isinstance(target, int) else os.path.basename(split.path(index))
                drawn = pictures.with_truth(image, target, dataset.classes)
                drawn.thumbnail((side, side))
                cells.append((drawn, f"{name}: {caption}"))
    return overlays.sheet(cells, side, columns) if cells else None

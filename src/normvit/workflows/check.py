"""Reports a data set's classes, splits, image sizes and problems."""

import contextlib
import os
from typing import Any

import numpy as np

from normvit import host
from normvit.data.batches.sampler import rank_within_class
from normvit.data.labels.dataset import DataSet
from normvit.data.splits.audit import audit
from normvit.planning.opening import inspect_for, read_options_from
from normvit.tasks import TaskKind, kind_for
from normvit_runtime.console import say
from normvit_runtime.drawing import overlays
from normvit_runtime.drawing.files import encoded
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.files.outputs import OutputFolder


def check(
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    ignore_index: int | None = None,
    task: str | None = None,
    format: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    group_column: str | None = None,
) -> dict[str, Any]:
    """Read every image and label, and return what was found. Only its `faults` stop training.

    Args:
        data: The data set.
        out: A folder in which to draw a sheet of labelled samples.
        ignore_index: The mask value to leave out.
        task: What the data is for, where it allows more than one task.
        format: The format, where the files fit more than one.
        path_column: A table's column of images.
        label_column: Its column of labels, or its one-hot columns joined by commas.
        encoding: The encoding of label files and class lists that are not Unicode.
        group_column: Its column of groups, such as patients, to look for any that are in two splits.
    """
    given = {"format": format, "path_column": path_column, "label_column": label_column, "encoding": encoding}
    read_options = read_options_from(given | {"group_column": group_column, "ignore_index": ignore_index})
    dataset = inspect_for(data, task, read_options, "--task asks")
    kind = kind_for(dataset, task)
    say(f"reading {sum(map(len, dataset.splits.values())):,} images")
    found, classes = audit(dataset, min(host.cores(), 8)), dataset.classes
    counts = {name: split.counts(len(classes)) for name, split in dataset.splits.items()}
    used = sum(counts.values(), np.zeros(len(classes))) > 0
    missing = {name: [classes[i] for i in np.flatnonzero(used & (row == 0))] for name, row in counts.items()}
    sides = dict(zip(("width", "height"), np.array(found.sizes).reshape(-1, 2).T, strict=True)) if found.sizes else {}
    return {
        "task": kind.name,
        "layout": dataset.layout,
        "format": dataset.format,
        "evidence": dataset.evidence,
        "unused": dataset.unused,
        "classes": classes,
        "unit": kind.unit,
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
        "notes": [*dataset.notes, *found.notes, *kind.size_warnings(found.sizes)],
        "sheet": None if out is None else _write_sheet(dataset, kind, OutputFolder(out)),
    }


def _write_sheet(dataset: DataSet, kind: TaskKind, folder: OutputFolder) -> str | None:
    """Draw labelled samples of every split, taking the classes in turn so that rare ones show, and return the path."""
    count, side, columns = (12, 400, 4) if kind.draw_labels else (40, 160, 8)
    cells = []
    for name, split in dataset.splits.items():
        shuffled = np.random.RandomState(0).permutation(len(split))
        by_class = shuffled[np.argsort(split.strata()[shuffled], kind="stable")]
        turn = rank_within_class(split.strata()[by_class])
        for index in by_class[np.sort(np.argsort(turn, kind="stable")[: count // len(dataset.splits)])].tolist():
            with contextlib.suppress(UnreadableImage):
                image, target = split.read(index, side)
                caption = (
                    kind.name_labels(target, dataset.classes)
                    if kind.name_labels
                    else os.path.basename(split.path(index))
                )
                drawn = kind.draw_labels(image, target, dataset.classes) if kind.draw_labels else image
                drawn.thumbnail((side, side))
                cells.append((drawn, f"{name}: {caption}"))
    if not cells:
        return None
    return folder.write(folder.free_name("samples.png"), encoded(overlays.sheet(cells, side, columns), "PNG"))

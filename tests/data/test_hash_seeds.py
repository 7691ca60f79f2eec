"""No reader's result depends on the order of a set, which changes with PYTHONHASHSEED."""

import os
import subprocess
import sys

import layout_writers as writers
from layout_writers import photo, photos, table

NAMES = ["bolt", "nut", "washer", "pin"]
CLASSES = ["class_folders", "cls_shards", "json_shards", "hub_parquet"]
TAGS = ["id_table", "one_hot", "hub_lines", "labelme_flags"]
OBJECTS = ["coco", "yolo", "voc", "labelme", "box_table", "parquet_boxes", "masks_beside", "colour_masks"]
DESCRIBE = """
import sys
from normvit.data.opening.layouts import inspect_dataset
for data in sys.argv[1:]:
    found = inspect_dataset(data)
    splits = {n: [(s.files[i], s.label_text(i, found.classes)) for i in range(len(s))] for n, s in found.splits.items()}
    print(ascii([found.evidence, found.classes, found.ids, found.notes, found.faults, found.unused, splits]))
"""


def test_every_format_reads_the_same_under_three_seeds(tmp_path):
    kinds = [
        (CLASSES, lambda n: NAMES[n % 4]),
        (TAGS, lambda n: [NAMES[n % 4], NAMES[(n + 1) % 4]]),
        (OBJECTS, lambda n: [(NAMES[n % 3], 2, 2, 12, 12), (NAMES[(n + 1) % 3], 20, 4, 30, 20)]),
    ]
    for names, labels in kinds:
        samples = [("train" if n < 5 else "val", f"{n}x", photo(n), labels(n)) for n in range(8)]
        for name in names:
            getattr(writers, name)(tmp_path / name, samples)
    cells = [*NAMES, "bolt nut", "pin washer", "hex cap", "wing cap", "tee cap"]
    photos(tmp_path / "words", *(f"{n}.png" for n in range(len(cells))))
    table(tmp_path / "words/t.csv", ("file", "label"), *((f"{n}.png", cell) for n, cell in enumerate(cells)))
    command = [sys.executable, "-c", DESCRIBE, *sorted(tmp_path.iterdir())]
    outputs = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "123"}
    assert len(outputs) == 1 and outputs.pop().count(b"\n") == len(command) - 3

"""Writes predictions as YOLO or LabelMe data sets, to be corrected in a labelling tool and then trained on."""

import io
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from normvit_runtime.errors import NormvitError
from normvit_runtime.files import atomic
from normvit_runtime.files.content import read_bytes
from normvit_runtime.files.listing import is_image, is_system_file
from normvit_runtime.images.reader import upright_size
from normvit_runtime.inputs import read_input
from normvit_runtime.masks.outlines import Outline
from normvit_runtime.writers.prediction_files import distinct_stems


class LabelFolder(ABC):
    def __init__(self, folder: Path, items: Sequence[Any], classes: list[str]) -> None:
        # Even labels of our own are not replaced, since they may have been corrected.
        if os.path.lexists(folder) and not (folder.is_dir() and all(map(is_system_file, os.listdir(folder)))):
            raise NormvitError(f"{folder} is not empty, and is left alone. Give the labels a new folder.")
        self.folder, self.items, self.classes, self.stems = folder, items, classes, distinct_stems(items)

    @abstractmethod
    def write(self, index: int, outlines: list[Outline]) -> None: ...

    def _copy_image(self, index: int, folder: Path) -> tuple[Path, tuple[int, int]]:
        """The copy, and its upright size."""
        item = self.items[index]
        if isinstance(item, str) and is_image(item):
            suffix, content = os.path.splitext(item)[1], read_bytes(Path(item))
        else:
            read_input(item, None).save(buffer := io.BytesIO(), "PNG")
            suffix, content = ".png", buffer.getvalue()
        atomic.write_bytes(path := folder / f"{self.stems[index]}{suffix}", content)
        return path, upright_size(path)


class YoloFolder(LabelFolder):
    def write(self, index: int, outlines: list[Outline]) -> None:
        if not (config := self.folder / "data.yaml").exists():
            document = {"train": "images", "val": "images", "names": dict(enumerate(self.classes))}
            atomic.write_bytes(config, yaml.safe_dump(document, allow_unicode=True, sort_keys=False).encode())
            names = "".join(f"{' '.join(name.split())}\n" for name in self.classes)
            atomic.write_bytes(self.folder / "classes.txt", names.encode(errors="replace"))
        _, size = self._copy_image(index, self.folder / "images")
        lines = []
        for label, (x1, y1, x2, y2), polygons in outlines:
            points = _one_ring(polygons) if polygons else np.array([[(x1 + x2) / 2, (y1 + y2) / 2], [x2 - x1, y2 - y1]])
            lines.append(" ".join([str(label), *(f"{value:.6f}" for value in (points / size).clip(0, 1).ravel())]))
        text = "".join(f"{line}\n" for line in lines)
        atomic.write_bytes(self.folder / "labels" / f"{self.stems[index]}.txt", text.encode())


def _one_ring(polygons: list[np.ndarray]) -> np.ndarray:
    """YOLO has one polygon an object, so its parts are joined by lines that run out and back, and enclose nothing."""
    first, *others = polygons
    return np.concatenate([first, *(np.concatenate([first[:1], other, other[:1], first[:1]]) for other in others)])


class LabelMeFolder(LabelFolder):
    def write(self, index: int, outlines: list[Outline]) -> None:
        image, (width, height) = self._copy_image(index, self.folder)
        shapes = [
            {
                "label": self.classes[label],
                "points": points.round(2).tolist(),
                "group_id": number if len(polygons) > 1 else None,
                "shape_type": "polygon" if polygons else "rectangle",
                "flags": {},
            }
            for number, (label, box, polygons) in enumerate(outlines)
            for points in polygons or [np.reshape(box, (2, 2))]
        ]
        frame = {"imagePath": image.name, "imageData": None, "imageHeight": height, "imageWidth": width}
        document = {"version": "5.0.1", "flags": {}, "shapes": shapes} | frame
        atomic.write_bytes(self.folder / f"{self.stems[index]}.json", json.dumps(document, indent=2).encode())


WRITERS: dict[str, type[LabelFolder]] = {"yolo": YoloFolder, "labelme": LabelMeFolder}

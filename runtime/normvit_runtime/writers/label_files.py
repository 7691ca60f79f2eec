"""Writes predictions as YOLO or LabelMe data sets, to be corrected in a labelling tool and then trained on."""

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import yaml

from normvit_runtime.card import Card
from normvit_runtime.drawing.files import encoded
from normvit_runtime.errors import NormvitError
from normvit_runtime.files.content import read_bytes
from normvit_runtime.files.listing import is_image, is_system_file
from normvit_runtime.files.outputs import FOLDER_MARK, OutputFolder
from normvit_runtime.images.reader import upright_size
from normvit_runtime.inputs.arrays import read_input
from normvit_runtime.inputs.feed import Input
from normvit_runtime.masks.outlines import Outline


class LabelFolder(ABC):
    """A new folder that gets a copy of each image, and its predicted shapes as labels."""

    def __init__(self, folder: Path, card: Card) -> None:
        # Even labels of our own are not replaced, since they are meant to be corrected.
        if os.path.lexists(folder) and not (folder.is_dir() and all(map(is_system_file, os.listdir(folder)))):
            raise NormvitError(f"{folder} is not empty, and is left alone. Give the labels a new folder.")
        if os.path.isfile(folder / FOLDER_MARK):  # It lists labels that have been deleted since.
            (folder / FOLDER_MARK).unlink()
        self.folder, self.classes, self.decoding = OutputFolder(folder, FOLDER_MARK), card.classes, card.decoding

    @abstractmethod
    def write(self, entry: Input, outlines: list[Outline]) -> None: ...

    def _copy_image(self, entry: Input, prefix: str = "") -> tuple[Path, tuple[int, int]]:
        """Copy an image into the output folder, with `prefix` before its name. Return its path and upright size."""
        if isinstance(entry.image, str) and is_image(entry.image):
            suffix, content = os.path.splitext(entry.image)[1], read_bytes(Path(entry.image))
        else:
            suffix, content = ".png", encoded(read_input(entry.image, None, self.decoding), "PNG")
        path = Path(self.folder.write(f"{prefix}{entry.own_stem}{suffix}", content))
        return path, upright_size(path)


class YoloFolder(LabelFolder):
    def write(self, entry: Input, outlines: list[Outline]) -> None:
        if os.path.basename(entry.stem).casefold() == "classes":  # Its label file would pass for the class list.
            entry = entry._replace(stem=f"{entry.stem}-image")
        if not (self.folder.path / "data.yaml").exists():
            document = {"train": "images", "val": "images", "names": dict(enumerate(self.classes))}
            self.folder.write("data.yaml", yaml.safe_dump(document, allow_unicode=True, sort_keys=False).encode())
            names = "".join(f"{' '.join(name.split())}\n" for name in self.classes)
            self.folder.write("classes.txt", names.encode(errors="replace"))
        _, size = self._copy_image(entry, "images/")
        lines = []
        for label, (x1, y1, x2, y2), polygons in outlines:
            points = (
                _one_polygon(polygons) if polygons else np.array([[(x1 + x2) / 2, (y1 + y2) / 2], [x2 - x1, y2 - y1]])
            )
            lines.append(" ".join([str(label), *(f"{value:.6f}" for value in (points / size).clip(0, 1).ravel())]))
        text = "".join(f"{line}\n" for line in lines)
        self.folder.write(f"labels/{entry.own_stem}.txt", text.encode())


def _one_polygon(polygons: list[np.ndarray]) -> np.ndarray:
    """Join an object's parts into the one polygon that YOLO allows, by lines that run out and back."""
    first, *others = polygons
    return np.concatenate([first, *(np.concatenate([first[:1], other, other[:1], first[:1]]) for other in others)])


class LabelMeFolder(LabelFolder):
    def write(self, entry: Input, outlines: list[Outline]) -> None:
        image, (width, height) = self._copy_image(entry)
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
        about = {"imagePath": image.name, "imageData": None, "imageHeight": height, "imageWidth": width}
        document = {"version": "5.0.1", "flags": {}, "shapes": shapes} | about
        self.folder.write(f"{entry.own_stem}.json", json.dumps(document, indent=2).encode())


WRITERS: dict[str, type[LabelFolder]] = {"yolo": YoloFolder, "labelme": LabelMeFolder}

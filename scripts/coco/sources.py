"""Reads COCO photos and their labels from clones of public repositories, each at a fixed commit."""

import io
import json
import subprocess
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

COMMITS = {
    "minto5z/coco_yolo": "4715f5ca05a6ffc148d4c4e5b0a131663655f2be",
    "nsimsiri/Image-Captioning": "5a11937c331dd70680fd72c503e27fb73efeb970",
    "jhoowy/Capstone-Project": "759d05abe2dd50b7b0654677a08d1df997a49dc6",
    "zzowenzz/COCO_Tiny": "e7a689f7d6d1a1908df287c3e79eccdadfdba1fe",
    "Obmutescence/COCO-MINI": "644f29e7c1d2eefd9c4412d39bc5b0ee6fd0afd4",
    "lizhogn/tiny_coco_dataset": "68523ddd6c27f9ba5d2f0caf7f6fe95cc2c99311",
}
FULL_SIZE, SQUASHED, BOXES, TINY, MINI, RESERVED = COMMITS


class Photo(NamedTuple):
    """A JPEG file, the size that COCO has it in, and its COCO annotations at that size."""

    content: bytes
    size: tuple[int, int]
    objects: list[dict[str, Any]]


class Clones:
    """A folder that holds a clone of each repository, as OWNER/NAME."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, repository: str, wanted: Callable[[str], bool]) -> dict[str, bytes]:
        """Return the contents of the files whose paths are `wanted`."""
        git = ["git", "-C", str(self.folder / repository)]
        rows = subprocess.check_output([*git, "ls-tree", "-r", COMMITS[repository]], text=True).splitlines()
        blobs = {path: row.split()[2] for row in rows if wanted(path := row.partition("\t")[2])}
        stream = io.BytesIO(
            subprocess.check_output([*git, "cat-file", "--batch"], input="\n".join(blobs.values()).encode())
        )
        return {path: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for path in blobs}

    def photos(self, repository: str) -> dict[int, bytes]:
        """Return a repository's COCO photos, by their ids."""
        files = self.read(repository, lambda path: path.endswith(".jpg") and Path(path).stem[-12:].isdigit())
        return {image_id(path): content for path, content in files.items()}

    def documents(self, repository: str, *names: str) -> list[Any]:
        return [json.loads(content) for content in self.read(repository, names.__contains__).values()]

    def with_masks(self, repository: str) -> dict[int, Photo]:
        """Return the photos of a repository that has COCO's own JSON files, without their crowds."""
        contents, photos = self.photos(repository), {}
        for document in self.documents(repository, *(f"annotations/instances_{x}2017.json" for x in ("train", "val"))):
            for image in document["images"]:
                objects = [x for x in document["annotations"] if x["image_id"] == image["id"] and not x["iscrowd"]]
                photos[image["id"]] = Photo(contents[image["id"]], (image["width"], image["height"]), objects)
        return photos

    def with_boxes(self, repository: str, category_ids: list[int]) -> dict[int, Photo]:
        """Return the photos of a repository that have a YOLO label file. Those files leave out crowds."""
        contents, photos = self.photos(repository), {}
        labels = self.read(BOXES, lambda path: path.startswith("coco/labels/") and image_id(path) in contents)
        (lines,) = self.read(BOXES, "coco/train2017.shapes".__eq__).values()
        sizes = np.array([size.split() for size, _ in Counter(lines.decode().splitlines()).most_common()], int)
        for path, text in labels.items():
            content, rows = contents[image_id(path)], np.array(text.split(), float).reshape(-1, 5)
            size = original_size(rows[:, 1:], sizes) if repository == SQUASHED else Image.open(io.BytesIO(content)).size
            boxes = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 3:]]) * (size * 2)
            ids = [category_ids[int(label)] for label in rows[:, 0]]
            objects = [{"category_id": key, "bbox": box} for key, box in zip(ids, boxes.tolist(), strict=True)]
            photos[image_id(path)] = Photo(content, size, objects)
        return photos


def image_id(path: str) -> int:
    return int(Path(path).stem[-12:])


def original_size(boxes: np.ndarray, sizes: np.ndarray) -> tuple[int, int]:
    """Return the size of a photo before it was squashed, from its YOLO boxes and COCO's sizes, commonest first.

    COCO's boxes are whole hundredths of a pixel, and at a wrong size the label file's six decimals are not.
    """
    sides = np.arange(sizes.max() + 1)[:, None, None, None]
    steps = sides * boxes.reshape(-1, 2, 2) * [[200], [100]]
    fits = (abs(steps - steps.round()) <= sides * np.array([[200], [100]]) * 5.1e-7).all((1, 2))
    width, height = sizes[(fits[sizes[:, 0], 0] & fits[sizes[:, 1], 1]).argmax()].tolist()
    return width, height

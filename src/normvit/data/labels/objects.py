"""Images with objects in them: boxes, and masks in COCO's run-length form."""

import dataclasses
import pickle
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from normvit.data.labels.dataset import Split, objects_array
from normvit.data.labels.image_sizes import size_fault
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.reader import JpegSide, drafted, full_size, opened, orientation
from normvit_runtime.masks.run_lengths import Patch


class Annotations(NamedTuple):
    """One image's objects as its label file gives them, for an image of `size`. Boxes are x1, y1, x2, y2."""

    image_id: Any
    size: tuple[int, int] | None
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    # Each pickled, since polygons as Python lists take four times the memory. None where the data has no masks.
    shapes: tuple[bytes | None, ...] | None

    def unpacked_shapes(self) -> list[Any] | None:
        return None if self.shapes is None else [shape and pickle.loads(shape) for shape in self.shapes]


class Objects(NamedTuple):
    """One image's objects, turned to match the upright image, with each mask as RLE."""

    image_id: Any
    size: tuple[int, int]
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    masks: list[dict[str, Any]] | None


@dataclass(frozen=True)
class ObjectSplit(Split):
    """A split of images with objects. `targets` holds each image's Annotations."""

    kind: ClassVar[str] = "boxes round objects"

    def read(self, index: int, min_side: int | None) -> tuple[Image.Image, Objects]:
        """Return an image, which only a `JpegSide` reduces, and its objects in the pixels of its full size."""
        entry: Annotations = self.targets[index]
        min_side = min_side if isinstance(min_side, JpegSide) else None
        with opened(self.source.image(self.files[index]), self.decoding) as file:
            turn, image = orientation(file), drafted(file, min_side, self.decoding)
        upright = full_size(image)
        if fault := size_fault(entry.size, upright, turn):
            raise UnreadableImage(f"{self.path(index)}: {fault}")
        size, boxes, shapes = entry.size or upright, entry.boxes, entry.unpacked_shapes()
        masks = shapes and [as_rle(shape, box, size) for shape, box in zip(shapes, boxes, strict=True)]
        if any(mask["size"] != [size[1], size[0]] for mask in masks or ()):
            raise UnreadableImage(f"{self.path(index)}: one of its masks has another size than the image")
        if size != upright:
            boxes = _turned(boxes, size, turn)
            masks = masks and [_turned_mask(mask, size, turn) for mask in masks]
        return image, Objects(entry.image_id, upright, boxes, entry.labels, entry.crowd, masks)

    def label_text(self, index: int, classes: Sequence[str]) -> str:
        entry: Annotations = self.targets[index]
        shapes = entry.unpacked_shapes()
        text = repr((entry.boxes.tolist(), [classes[i] for i in entry.labels], entry.crowd.tolist(), shapes))
        return f"{len(entry.labels)} objects, {zlib.crc32(text.encode()):x}"

    def strata(self) -> np.ndarray:
        return np.zeros(len(self), int)

    def counts(self, classes: int) -> np.ndarray:
        return np.bincount(np.concatenate([entry.labels for entry in self.targets]), minlength=classes)

    def relabelled(self, new_index: np.ndarray, classes: int | None = None) -> Split:
        entries = [entry._replace(labels=new_index[entry.labels]) for entry in self.targets]
        return dataclasses.replace(self, targets=objects_array(entries))


def _turned(boxes: np.ndarray, size: tuple[int, int], turn: int) -> np.ndarray:
    """Return boxes in a stored image of this size, moved to where EXIF orientation 5 to 8 shows them."""
    xs, ys = boxes[:, [1, 3]], boxes[:, [0, 2]]
    xs = size[1] - xs[:, ::-1] if turn in (6, 7) else xs
    ys = size[0] - ys[:, ::-1] if turn in (7, 8) else ys
    return np.stack([xs[:, 0], ys[:, 0], xs[:, 1], ys[:, 1]], axis=1)


def _turned_mask(mask: Any, size: tuple[int, int], turn: int) -> dict[str, Any]:
    """Return an RLE mask of a stored image of this size, turned by EXIF orientation 5 to 8."""
    pixels, left, top = Patch.of(mask)
    corner = _turned(np.array([[left, top, left + pixels.shape[1], top + pixels.shape[0]]]), size, turn)[0, :2]
    turned = pixels.T[:: -1 if turn in (7, 8) else 1, :: -1 if turn in (6, 7) else 1]
    return Patch(turned, *corner.tolist()).encoded(size[::-1])


def encode(mask: np.ndarray) -> dict[str, Any]:
    """Return a binary mask as COCO's compressed RLE."""
    encoded: Any = rle.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def as_rle(shape: Any, box: np.ndarray, size: tuple[int, int]) -> Any:
    """Return polygons or RLE as compressed RLE, for an image of this size. With no shape, the box is filled."""
    width, height = size
    if isinstance(shape, dict):
        return shape if isinstance(shape["counts"], str) else rle.frPyObjects(shape, *shape["size"])
    # pycocotools walks every edge pixel by pixel, so a vertex far outside the image is pulled in first.
    polygons = [
        np.clip(polygon, -max(size), 2 * max(size)).tolist() for polygon in shape or [box[[0, 1, 2, 1, 2, 3, 0, 3]]]
    ]
    return rle.merge(rle.frPyObjects(polygons, height, width))

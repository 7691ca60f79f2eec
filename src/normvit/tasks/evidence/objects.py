"""What a sample of the images with boxes or masks says about flips, colours and the size of objects."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.tags import tag_matrix
from normvit.tasks.evidence import views
from normvit.tasks.evidence.probe import Finding, Probe
from normvit.tasks.evidence.regions import Regions, regions_of
from normvit.tasks.evidence.sampling import balanced_order
from normvit.tasks.evidence.sides import keep_sides
from normvit_runtime.errors import UnreadableImage

_MOST_IMAGES, _MOST_PIXELS, _MOST_CLASSES = 128, 2 * 10**8, 64
_CUTOUT_SIDE, _CUTOUTS_A_CLASS, _MOST_CUTOUTS = 64, 40, 512
# The most cutouts of one class from one image, so that a crowded image does not speak for the whole class.
_CUTOUTS_AN_IMAGE = 4
# A class with fewer regions says too little about its size, unless no class has more.
_LEAST_REGIONS = 5


class _Cutout(NamedTuple):
    image: Image.Image
    source: int


class ObjectEvidence:
    """The regions of a sample of the images, and tests on them.

    Args:
        train: The training images, with boxes or masks.
        names: The classes' names.
        seed: The run's seed.
    """

    def __init__(self, train: Split, names: Sequence[str], seed: int) -> None:
        self.names = names
        self._background = int(train.counts(len(names)).argmax()) if isinstance(train, MaskSplit) else -1
        self.sizes: list[tuple[int, int]] = []
        self.regions: list[Regions] = []
        self._cutouts: dict[int, list[_Cutout]] = collections.defaultdict(list)
        for index in balanced_order(_rarest_classes(train, len(names)), seed, _MOST_CLASSES)[:_MOST_IMAGES].tolist():
            try:
                image, target = train.read(index, None)
            except UnreadableImage:  # Training reports it.
                continue
            self._add(image, regions_of(target))
            if sum(width * height for width, height in self.sizes) > _MOST_PIXELS:
                break
        self.probe = self._probe()

    def keep_sides(self, vertical: bool = False, of_centre: bool = True) -> Finding:
        """Test whether a class keeps to the left of another, or above it. With `of_centre`, the centre counts too."""
        places = np.full((len(self.regions), len(self.names)), np.nan)
        for row, (labels, boxes, _), size in zip(places, self.regions, self.sizes, strict=True):
            for label in np.unique(labels[labels != self._background]):
                row[label] = boxes[labels == label, int(vertical) :: 2].mean() / size[vertical]
        # Of a left and a right lung, only one may be labelled.
        places = np.column_stack([places, np.full(len(places), 0.5 if of_centre else np.nan)])
        return keep_sides(places, [*self.names, "the centre"], "above" if vertical else "left of")

    def flip_harms(self, vertical: bool = False) -> Finding:
        """Test whether a flip changes the classes, because of where they lie or which way they face."""
        sides = self.keep_sides(vertical)
        facing = sides or self.probe.flip_harms(views.upside_down if vertical else views.mirrored)
        return facing or Finding(False, f"{sides.evidence}; {facing.evidence}")

    def widths(self) -> dict[int, float]:
        """Return the median width of each class's regions, as a share of the image's long side."""
        return self._by_class([regions.widths for regions in self.regions], 0.5)

    def longest(self) -> float:
        """Return the length that nine in ten regions of every class stay within, as a share of the long side."""
        return max(self._by_class([(boxes[:, 2:] - boxes[:, :2]).max(1) for _, boxes, _ in self.regions], 0.9).values())

    def _by_class(self, pixels: list[np.ndarray], quantile: float) -> dict[int, float]:
        """Return each class's quantile of a measure of the regions, which `pixels` gives image by image."""
        shares = collections.defaultdict(list)
        for regions, values, size in zip(self.regions, pixels, self.sizes, strict=True):
            for label, value in zip(regions.labels.tolist(), values.tolist(), strict=True):
                if label != self._background:
                    shares[label].append(value / max(size))
        least = min(max(map(len, shares.values()), default=0), _LEAST_REGIONS)
        return {label: float(np.quantile(each, quantile)) for label, each in shares.items() if len(each) >= least}

    def _add(self, image: Image.Image, regions: Regions) -> None:
        self.sizes.append(image.size)
        self.regions.append(regions)
        taken: collections.Counter[int] = collections.Counter()
        for label, (left, top, right, bottom) in zip(regions.labels.tolist(), regions.boxes.tolist(), strict=True):
            if len(self._cutouts[label]) < _CUTOUTS_A_CLASS and taken[label] < _CUTOUTS_AN_IMAGE:
                # With a margin, so that the outline shows.
                x, y = (2 + side / 8 for side in (right - left, bottom - top))
                box = max(left - x, 0), max(top - y, 0), min(right + x, image.width), min(bottom + y, image.height)
                if box[0] < box[2] and box[1] < box[3]:
                    self._cutouts[label].append(_Cutout(image.resize((_CUTOUT_SIDE,) * 2, box=box), len(self.sizes)))
                    taken[label] += 1

    def _probe(self) -> Probe:
        """Return a probe that tells the regions' classes from their cutouts."""
        ranked = sorted((rank, label) for label, each in self._cutouts.items() for rank in range(len(each)))
        ranked = ranked[:_MOST_CUTOUTS]
        truth = tag_matrix([[label] for _, label in ranked], len(self.names)) > 0
        cutouts = [self._cutouts[label][rank] for rank, label in ranked]
        return Probe([x.image for x in cutouts], truth, self.names, True, _CUTOUT_SIDE, [x.source for x in cutouts])


def _rarest_classes(train: Split, classes: int) -> np.ndarray:
    """Return a number for each image's rarest class, so that the sample holds the rare ones."""
    if isinstance(train, MaskSplit):
        present = train.pixels > 0
    else:
        present = tag_matrix([entry.labels for entry in train.targets], classes) > 0
    rarest_first = np.argsort(present.sum(0), kind="stable")
    return np.where(present.any(1), present[:, rarest_first].argmax(1), present.shape[1])

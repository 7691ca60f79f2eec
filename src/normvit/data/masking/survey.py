"""Reads a set's masks once, to learn what values they hold."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from normvit.data.labels.mask_files import GREY, WrongMask, flat_pixels, in_channel, read_mask
from normvit.data.labels.object_collector import frame_is_ambiguous, frame_notes
from normvit.data.sources import ImageSource
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.reader import opened, orientation
from normvit_runtime.images.strips import strips
from normvit_runtime.read_options import Channel

_THREADS, _CHUNK = 4, 256
_JPEG_SLACK = 14
# Of a mask with more colours than this, the commonest stand for it.
_MOST_COLOURS = 1024


class Histogram(NamedTuple):
    codes: np.ndarray
    pixels: np.ndarray
    # Those of the pixels that are like their neighbours.
    flat: np.ndarray


class Facts(NamedTuple):
    path: str
    stored: Histogram
    coloured: bool
    palette: np.ndarray | None
    lossy: bool
    # Of a mask that is not opaque: its alpha, and its codes with 0 for what is clear.
    alpha: Histogram | None
    visible: Histogram | None

    def histogram(self, channel: Channel) -> Histogram:
        if channel == "alpha" and self.alpha:
            return self.alpha
        own = self.visible if self.visible and channel != "value" else self.stored
        return own._replace(codes=in_channel(own.codes, self.coloured, self.palette, channel))


class Totals(NamedTuple):
    pixels: Counter[int]
    flat: Counter[int]
    # A mask that has each value.
    examples: dict[int, str]


class Survey:
    """`masks` has each photo's mask. With `most`, only about so many are read; any other is checked when it is used."""

    def __init__(self, source: ImageSource, masks: Mapping[str, str], most: int | None) -> None:
        self.source, self.faults = source, list[str]()
        self._doubtful: list[str] = []
        self.facts = dict(self._read(list(masks.items())[:: -(-len(masks) // (most or len(masks)))]))
        self.notes = frame_notes(sorted(self._doubtful))
        self.faults.sort()
        self.lossy = any(facts.lossy for facts in self.facts.values())

    def _read(self, pairs: list[tuple[str, str]]) -> Iterator[tuple[str, Facts]]:
        with ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(pairs), _CHUNK):
                part = pairs[start : start + _CHUNK]
                found = zip(part, pool.map(self._facts, part), strict=True)
                yield from ((photo, facts) for (photo, _), facts in found if facts)

    def _facts(self, pair: tuple[str, str]) -> Facts | None:
        photo, file = map(self.source.image, pair)
        try:
            mask = read_mask(file)
            with opened(photo) as image:
                turn, size = orientation(image), image.size
        except UnreadableImage as error:
            # A damaged file is skipped when it is read. A mask of the wrong kind is the labels' fault.
            self.faults += [f"{error}."] if isinstance(error.__cause__, WrongMask) else []
            return None
        height, width = mask.codes.shape
        if (width, height) not in (size, size[::-1] if turn > 4 else size):
            upright = size[::-1] if turn > 4 else size
            self.faults.append(f"{file.name} is {width} x {height}, but its image is {upright[0]} x {upright[1]}.")
        elif mask.turn != turn and frame_is_ambiguous(size, turn):
            self._doubtful.append(photo.name)
        stored, alpha, visible = _histogram(mask.codes, mask.coloured, mask.lossy), None, None
        if mask.alpha is not None:
            alpha = _histogram(mask.alpha, False, False)
            visible = _histogram(np.where(mask.alpha > 0, mask.codes, 0), mask.coloured, False)
        return Facts(file.name, stored, mask.coloured, mask.palette, mask.lossy, alpha, visible)

    def totals(self, channel: Channel) -> Totals:
        totals = Totals(Counter(), Counter(), {})
        for facts in self.facts.values():
            for code, pixels, flat in zip(*(column.tolist() for column in facts.histogram(channel)), strict=True):
                totals.pixels[code] += pixels
                totals.flat[code] += flat
                totals.examples.setdefault(code, facts.path)
        return totals

    def channel(self) -> Channel:
        """Where the shapes are drawn."""
        everything = self.facts.values()
        clear = [facts for facts in everything if facts.alpha]
        # Where the colours themselves show no shape, alpha does.
        if clear and all(len(facts.stored.codes) == 1 for facts in clear) and len(self.totals("colour").pixels) <= 2:
            return "alpha"
        if not (any(facts.coloured for facts in everything) or self.palette_clash() or any(map(_hides_values, clear))):
            return "value"
        return "grey" if all(code % GREY == 0 for code in self.totals("colour").pixels) else "colour"

    def palette_clash(self) -> tuple[str, str] | None:
        """Two masks in which one index is not one colour."""
        seen: dict[int, tuple[int, str]] = {}
        for facts in self.facts.values():
            for index in facts.stored.codes.tolist() if facts.palette is not None else ():
                colour = int(facts.palette[index])  # type: ignore[index]
                if seen.setdefault(index, (colour, facts.path))[0] != colour:
                    return seen[index][1], facts.path
        return None


def _hides_values(facts: Facts) -> bool:
    return facts.visible is not None and not np.array_equal(facts.stored.pixels, facts.visible.pixels)


def _histogram(codes: np.ndarray, coloured: bool, lossy: bool) -> Histogram:
    present, pixels = _tally((codes[rows] for rows in strips(codes)), coloured)
    flat = pixels
    # Four values are too few for a soft edge.
    if lossy or len(present) > 4:
        flat_codes, counts = _tally(_flat_codes(codes, coloured, _JPEG_SLACK * lossy), coloured)
        flat = np.zeros_like(pixels)
        flat[np.searchsorted(present, flat_codes)] = counts
    kept = np.sort(np.argsort(-pixels, kind="stable")[: _MOST_COLOURS if coloured else None])
    return Histogram(present[kept], pixels[kept], flat[kept])


def _flat_codes(codes: np.ndarray, coloured: bool, slack: int) -> Iterator[np.ndarray]:
    for rows in strips(codes):
        # With the rows on either side, which are neighbours too.
        top = max(rows.start - 1, 0)
        yield codes[rows][flat_pixels(codes[top : rows.stop + 1], coloured, slack)[rows.start - top : rows.stop - top]]


def _tally(parts: Iterable[np.ndarray], coloured: bool) -> tuple[np.ndarray, np.ndarray]:
    """The codes that occur, in order, and how often."""
    codes, counts = zip(*(_counted(part.ravel(), coloured) for part in parts), strict=True)
    present, inverse = np.unique(np.concatenate(codes), return_inverse=True)
    return present, np.bincount(inverse, np.concatenate(counts)).astype(np.int64)


def _counted(codes: np.ndarray, coloured: bool) -> tuple[np.ndarray, np.ndarray]:
    if coloured:
        return np.unique(codes, return_counts=True)
    counts = np.bincount(codes)
    return np.flatnonzero(counts), counts[counts > 0]

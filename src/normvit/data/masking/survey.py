"""Reads a set's masks once, to learn what values they hold."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from normvit.data.labels.image_sizes import orientation_notes, size_and_orientation, size_fault, turn_keeps_size
from normvit.data.labels.mask_files import GREY, WrongMask, flat_pixels, in_channel, read_mask
from normvit.data.sources import ImageSource
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.strips import strips
from normvit_runtime.read_options import Channel

_THREADS, _CHUNK = 4, 256
_JPEG_SLACK = 14
# Only this many of a mask's commonest colours are counted.
_MAX_COLOURS = 1024


class Histogram(NamedTuple):
    """The values in a mask, with how many pixels each has, and how many of those equal their neighbours."""

    codes: np.ndarray
    pixels: np.ndarray
    flat: np.ndarray


class MaskStats(NamedTuple):
    """The histograms of one mask, and how it is stored."""

    path: str
    stored: Histogram
    coloured: bool
    palette: np.ndarray | None
    lossy: bool
    # Only for a mask with transparency: its alpha, and its codes with transparent pixels as 0.
    alpha: Histogram | None
    visible: Histogram | None

    def histogram(self, channel: Channel) -> Histogram:
        """Return the mask's histogram in one channel. Its codes may repeat."""
        if channel == "alpha" and self.alpha:
            return self.alpha
        own = self.visible if self.visible and channel != "value" else self.stored
        return own._replace(codes=in_channel(own.codes, self.coloured, self.palette, channel))


class Totals(NamedTuple):
    """The histograms of all masks added up, with the path of one mask that holds each value."""

    pixels: Counter[int]
    flat: Counter[int]
    examples: dict[int, str]


class Survey:
    """Reads each photo's `masks` and keeps their histograms. With `most`, only a sample of that size is read."""

    def __init__(self, source: ImageSource, masks: Mapping[str, list[str]], most: int | None) -> None:
        self.source, self.faults, self._ambiguous = source, list[str](), list[str]()
        self.stats = dict(self._read(list(masks.items())[:: -(-len(masks) // (most or len(masks)))]))
        self.notes = orientation_notes(sorted(self._ambiguous))
        self.faults.sort()
        self.lossy = any(stats.lossy for stats in self.stats.values())

    def _read(self, pairs: list[tuple[str, list[str]]]) -> Iterator[tuple[str, MaskStats]]:
        with ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(pairs), _CHUNK):
                part = pairs[start : start + _CHUNK]
                found = zip(part, pool.map(self._measure, part), strict=True)
                yield from ((photo, stats) for (photo, _), stats in found if stats)

    def _measure(self, pair: tuple[str, list[str]]) -> MaskStats | None:
        """Return the statistics of a photo's masks, or None if they cannot be read."""
        photo, (file, *further) = pair[0], map(self.source.image, pair[1])
        try:
            mask = read_mask(file, *further)
        except UnreadableImage as error:
            # A damaged file is skipped when it is read. A mask of the wrong kind is the labels' fault.
            self.faults += [f"{error}."] if isinstance(error.__cause__, WrongMask) else []
            return None
        height, width = mask.codes.shape
        # The mask of an unreadable photo counts too, to show if a class has no other.
        size, turn = size_and_orientation(self.source, photo) or ((width, height), mask.turn)
        if size_fault((width, height), size, turn):
            self.faults.append(f"{file.name} is {width} x {height}, but its image is {size[0]} x {size[1]}.")
        elif mask.turn != turn and turn_keeps_size(size, turn):
            self._ambiguous.append(self.source.path(photo))
        stored, alpha, visible = _histogram(mask.codes, mask.coloured, mask.lossy), None, None
        if mask.alpha is not None:
            alpha = _histogram(mask.alpha, False, False)
            visible = _histogram(np.where(mask.alpha > 0, mask.codes, 0), mask.coloured, False)
        return MaskStats(file.name, stored, mask.coloured, mask.palette, mask.lossy, alpha, visible)

    def totals(self, channel: Channel) -> Totals:
        totals = Totals(Counter(), Counter(), {})
        for stats in self.stats.values():
            for code, pixels, flat in zip(*(column.tolist() for column in stats.histogram(channel)), strict=True):
                totals.pixels[code] += pixels
                totals.flat[code] += flat
                totals.examples.setdefault(code, stats.path)
        return totals

    def channel(self) -> Channel:
        """Return which part of the masks' pixels holds the labels: "value" (as stored), "grey", "colour" or "alpha"."""
        everything = self.stats.values()
        clear = [stats for stats in everything if stats.alpha]
        # If each mask has one colour throughout, its shapes can only be in alpha.
        if clear and all(len(stats.stored.codes) == 1 for stats in clear) and len(self.totals("colour").pixels) <= 2:
            return "alpha"
        if not (any(stats.coloured for stats in everything) or self.palette_clash() or any(map(_hides_values, clear))):
            return "value"
        return "grey" if all(code % GREY == 0 for code in self.totals("colour").pixels) else "colour"

    def instance_count(self) -> int:
        """Return the most objects in a mask if the masks seem to number objects 1, 2, 3 and so on, and else 0."""
        counts = []
        for stats in self.stats.values():
            values = [value for value in stats.stored.codes.tolist() if value]
            values = values[:-1] if values[-1:] == [255] and len(values) < 255 else values
            if values != list(range(1, len(values) + 1)):
                return 0
            counts += [len(values)] if values else []
        # Fewer than four masks may count from 1 by chance, and classes would count to the same number in each.
        varied = len(counts) >= 4 and min(counts) < max(counts)
        return max(counts) if varied and not self.lossy and self.channel() == "value" else 0

    def palette_clash(self) -> tuple[str, str] | None:
        """Return the paths of two masks whose palettes give one index different colours, or None."""
        seen: dict[int, tuple[int, str]] = {}
        for stats in self.stats.values():
            for index in stats.stored.codes.tolist() if stats.palette is not None else ():
                colour = int(stats.palette[index])  # type: ignore[index]
                if seen.setdefault(index, (colour, stats.path))[0] != colour:
                    return seen[index][1], stats.path
        return None


def _hides_values(stats: MaskStats) -> bool:
    """Return whether any transparent pixel has a stored value other than 0."""
    return stats.visible is not None and not np.array_equal(stats.stored.pixels, stats.visible.pixels)


def _histogram(codes: np.ndarray, coloured: bool, lossy: bool) -> Histogram:
    present, pixels = _tally((codes[rows] for rows in strips(codes)), coloured)
    flat = pixels
    # Four values are too few for a soft edge.
    if lossy or len(present) > 4:
        flat_codes, counts = _tally(_flat_codes(codes, coloured, _JPEG_SLACK * lossy), coloured)
        flat = np.zeros_like(pixels)
        flat[np.searchsorted(present, flat_codes)] = counts
    kept = np.sort(np.argsort(-pixels, kind="stable")[: _MAX_COLOURS if coloured else None])
    return Histogram(present[kept], pixels[kept], flat[kept])


def _flat_codes(codes: np.ndarray, coloured: bool, slack: int) -> Iterator[np.ndarray]:
    """Yield the values of the pixels that are like their neighbours, strip by strip."""
    for rows in strips(codes):
        # The rows above and below the strip are neighbours too.
        top = max(rows.start - 1, 0)
        yield codes[rows][flat_pixels(codes[top : rows.stop + 1], coloured, slack)[rows.start - top : rows.stop - top]]


def _tally(parts: Iterable[np.ndarray], coloured: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in all the parts, sorted, and their counts."""
    codes, counts = zip(*(_counted(part.ravel(), coloured) for part in parts), strict=True)
    present, inverse = np.unique(np.concatenate(codes), return_inverse=True)
    return present, np.bincount(inverse, np.concatenate(counts)).astype(np.int64)


def _counted(codes: np.ndarray, coloured: bool) -> tuple[np.ndarray, np.ndarray]:
    if coloured:
        return np.unique(codes, return_counts=True)
    counts = np.bincount(codes)
    return np.flatnonzero(counts), counts[counts > 0]

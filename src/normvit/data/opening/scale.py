"""Chooses the range that is mapped to 0..255 for all the 16-bit and floating-point images of a set."""

from collections.abc import Iterator, Sequence

import numpy as np

from normvit.data.labels.dataset import Split
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images import depth
from normvit_runtime.images.pixels import Decoding, deep_values, is_deep, shown_bands
from normvit_runtime.images.reader import StoredImage, opened

_DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pnm", ".ppm")
# How many headers are read to find an image of more than 8 bits, and how many images are then measured.
_MAX_HEADERS, _MAX_MEASURED = 300, 3000
_MAX_ALPHAS = 8
# An image's pixels are dealt into this many groups: a prime, so that a column of pixels is spread over them.
_GROUPS = 1021
# Up to one pixel in 500, and about 256 in an image, can be outliers.
_PIXELS_PER_OUTLIER, _MAX_OUTLIERS = 500, 256
# An outlier is further from all other values than this many times their range.
_OUTLIER_GAP = 2


def survey_pixels(splits: Sequence[Split], notes: list[str]) -> Decoding:
    """Return how the set's pixels are to be decoded, from a sample of its images."""
    if not _any_deep(splits, notes):
        return Decoding()
    extremes, whole = [], True
    for file in _sample(splits, _MAX_MEASURED):
        try:
            with opened(file) as image:
                if (values := deep_values(image)) is not None and values.dtype != np.uint8:
                    bands = shown_bands(values)
                    if (valid := bands[depth.is_valid(bands, getattr(image, "tag_v2", {}))]).size:
                        extremes.append(_extremes(valid))
                    whole &= values.dtype.kind != "f"
        except UnreadableImage:  # It is reported later, when a batch needs it.
            continue
    if not extremes:
        return Decoding()
    black, white = depth.range_for_set(*_range_without_outliers(extremes), whole)
    notes.append(f"images of more than 8 bits share one scale: {black:g} is black and {white:g} is white")
    return Decoding((black, white))


def _extremes(values: np.ndarray) -> np.ndarray:
    """Return a row of an image's lowest values, rising, and one of its highest, falling. The last are no outliers."""
    count = min(values.size // _PIXELS_PER_OUTLIER, _MAX_OUTLIERS) + 1
    # Sorting each group's extreme is much quicker than sorting every pixel.
    groups = np.resize(values, (-(-values.size // _GROUPS), _GROUPS))
    return np.array([np.sort(groups.min(0))[:count], np.sort(groups.max(0))[::-1][:count]], float)


def _range_without_outliers(extremes: list[np.ndarray]) -> tuple[float, float]:
    """Return the set's least and greatest value, ignoring dead and hot pixels: a few that lie far from all others."""
    low, high = min(lows[-1] for lows, _ in extremes), max(highs[-1] for _, highs in extremes)
    values = np.unique(np.concatenate(extremes, axis=1))
    if low >= high:  # On a flat ground, the few other pixels are the picture.
        return float(values[0]), float(values[-1])
    for value in values[values > high]:
        high = value if value - high <= _OUTLIER_GAP * (high - low) else high
    for value in values[values < low][::-1]:
        low = value if low - value <= _OUTLIER_GAP * (high - low) else low
    return float(low), float(high)


def _any_deep(splits: Sequence[Split], notes: list[str]) -> bool:
    """Return whether any sampled image has more than 8 bits, and note a fourth band that may not be alpha."""
    deep, alphas, translucent = False, 0, None
    for file in _sample(splits, _MAX_HEADERS):
        try:
            with opened(file) as image:
                deep |= is_deep(image)
                if image.mode == "RGBA" and (alphas := alphas + 1) <= _MAX_ALPHAS:
                    levels = image.getchannel(3).histogram()
                    translucent = file.name if 2 * sum(levels[1:255]) > sum(levels) else translucent
        except UnreadableImage:
            continue
    if translucent:
        notes.append(
            f"band 4 of {translucent} is neither clear nor opaque. A PNG's is used as transparency; a TIFF's is "
            "dropped, unless it is even and the file is no GeoTIFF. If it is a measurement, save three bands"
        )
    return deep


def _sample(splits: Sequence[Split], most: int) -> Iterator[StoredImage]:
    """Yield about `most` evenly spaced images, skipping formats that hold only 8 bits."""
    step = -(-sum(map(len, splits)) // most)
    for split in splits:
        # Sorted, since an archive is quickest to read in the order of its names.
        names = sorted(split.files[index] for index in range(0, len(split), step))
        yield from (split.source.image(name) for name in names if name.lower().endswith(_DEEP_SUFFIXES))

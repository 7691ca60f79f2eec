"""Scales 16-bit and floating-point values to 8 bits."""

import contextlib
from typing import Any

import numpy as np

from normvit_runtime.images.strips import mapped

Range = tuple[float, float]

_BITS_PER_SAMPLE, _PHOTOMETRIC, _MAX_SAMPLE, _GDAL_NO_DATA = 258, 262, 281, 42113
# Values that maps and instruments write where there is no measurement.
_NO_DATA = (-999, -9999, -99999, -999999, -32767, -32768, -(2**31))
# Values that span less than this share of their bit depth are stretched, as they would look flat.
_LEAST_FILL = 1 / 8


def is_valid(values: np.ndarray, tags: Any) -> np.ndarray:
    """Return a mask that is false at NaN, infinite and no-data values."""
    valid = np.abs(values) < 1e30 if values.dtype.kind == "f" else np.ones(values.shape, bool)
    if values.dtype.kind != "u":
        valid &= ~np.isin(values, _NO_DATA)
    with contextlib.suppress(KeyError, TypeError, ValueError):
        valid &= values != float(str(tags[_GDAL_NO_DATA]).strip("\0"))
    return valid


def extent(values: np.ndarray, tags: Any) -> Range | None:
    """Return the least and the greatest value that is not no-data, or None if there is none."""
    kept = values[is_valid(values, tags)]
    return (float(kept.min()), float(kept.max())) if kept.size else None


def range_for_set(low: float, high: float, whole: bool) -> Range:
    """Return the range that is mapped to 0..255, given a data set's extreme values, which are integers if `whole`."""
    if not whole and low >= 0 and high <= 1.001:
        return 0.0, 1.0
    whites = [2**bits - 1 for bits in range(8, 17)] if whole else [255, 65535]
    white = next((white for white in whites if high <= white * (1 if whole else 1.001)), None)
    if low < 0 or white is None or 0 < high - low < _LEAST_FILL * white:
        return low, high if high > low else low + 1
    return 0.0, float(white)


def range_for_image(values: np.ndarray, tags: Any, as_v1: bool) -> Range:
    """Return the range that is mapped to 0..255 for one image, where the model stores no scale."""
    if as_v1:
        levels = values.astype(np.float32)
        finite = np.isfinite(levels)
        high = float(levels.max(where=finite, initial=0))
        low = float(levels.min(where=finite, initial=high))
    else:
        low, high = extent(values, tags) or (0, 1)
    if values.dtype.kind == "f" and not as_v1:
        return range_for_set(low, high, whole=False)
    white = _usual_white(values, high, tags)
    return (low, high if high > low else low + 1) if low < 0 or white is None else (0.0, white)


def _usual_white(values: np.ndarray, high: float, tags: Any) -> float | None:
    """Return the value that stands for white, going by the declared bit depth or else the brightest pixel."""
    if values.dtype.kind == "f":
        return next((white for white in (1, 255, 65535) if high <= white * 1.001), None)
    for declared in (np.max(tags.get(_MAX_SAMPLE, 0)), 2 ** int(np.max(tags.get(_BITS_PER_SAMPLE, 16))) - 1):
        if 0 < declared < 65535 and high <= declared:
            return float(declared)
    # Scientific cameras put 8 or 12 bits in wider files, which at full scale would be black or nearly so.
    if high < 4096 and (values % np.int32(257)).any():
        return 255 if high < 256 else 4095
    return 65535 if high <= 65535 else None


def eight_bits(values: np.ndarray, tags: Any, scale: Range | None, as_v1: bool) -> np.ndarray:
    """Scale values to uint8. No-data values become black."""
    scale = scale or range_for_image(values, tags, as_v1)
    return mapped(lambda part: _scaled(part, tags, scale, as_v1), values)


def _scaled(values: np.ndarray, tags: Any, scale: Range, as_v1: bool) -> np.ndarray:
    black, white = scale
    levels: Any = values.astype(np.float64 if values.dtype == np.float64 else np.float32)
    if not as_v1:
        levels[~is_valid(values, tags)] = black
    levels -= black
    levels *= 255 / (white - black)
    grey = np.nan_to_num(levels, copy=False).clip(0, 255, out=levels).round(out=levels).astype(np.uint8)
    return 255 - grey if tags.get(_PHOTOMETRIC) == 0 else grey

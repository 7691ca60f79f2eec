"""Bilinear resizing of float maps, as `torch.nn.functional.interpolate` does it with align_corners=False."""

import numpy as np

_ALL = slice(None)


def resized(values: np.ndarray, shape: tuple[int, int], rows: slice = _ALL) -> np.ndarray:
    """Resize a map in (height, width, channels) to `shape`, and compute only these `rows` of the result."""
    if values.shape[:2] == shape:
        return values[rows]
    above, below, down = (part[rows] for part in _neighbours(values.shape[0], shape[0]))
    left, right, across = _neighbours(values.shape[1], shape[1])
    # Across first, on the few rows that are needed, so that the larger pass works on whole rows.
    needed = values[above[0] : below[-1] + 1]
    wide = _mixed(needed.take(left, 1), needed.take(right, 1), across[:, None])
    return _mixed(wide[above - above[0]], wide[below - above[0]], down[:, None, None])


def _neighbours(before: int, after: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new position along an axis, return the two old ones around it and the second one's weight."""
    positions = np.maximum((np.arange(after) + 0.5) * before / after - 0.5, 0)
    first = positions.astype(int)
    return first, np.minimum(first + 1, before - 1), (positions - first).astype(np.float32)


def _mixed(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Interpolate between two arrays, overwriting the second."""
    second -= first
    second *= weight
    second += first
    return second

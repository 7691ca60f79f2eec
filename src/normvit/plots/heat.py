"""Draws heat maps over images, and turns normalized values into images."""

import matplotlib
import numpy as np
from PIL import Image

_OPACITY = 0.5


def with_heat(image: Image.Image, heat: np.ndarray, box: tuple[float, float, float, float]) -> Image.Image:
    """Blend a heat map, from 0 to 1, over `box` of an image, and dim the rest, which the model never saw."""
    left, top = int(box[0]), int(box[1])
    inside = image.crop((left, top, max(round(box[2]), left + 1), max(round(box[3]), top + 1)))
    smooth = np.asarray(Image.fromarray(heat).resize(inside.size, Image.Resampling.BICUBIC))
    colours = Image.fromarray(matplotlib.colormaps["turbo"](smooth.clip(0, 1), bytes=True)[..., :3])
    canvas = image.point(lambda value: value // 2)
    canvas.paste(Image.blend(inside, colours, _OPACITY), (left, top))
    return canvas


def stretched(values: np.ndarray) -> Image.Image:
    """Return (H, W, 3) values as an image, with their whole range mapped to 0..255."""
    low, high = values.min(), values.max()
    return Image.fromarray(((values - low) / max(high - low, 1e-6) * 255).round().astype(np.uint8))

"""Turns any of Pillow's modes into 8-bit RGB."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageCms

BACKGROUND = (255, 255, 255)

_BITS_PER_SAMPLE, _PHOTOMETRIC, _MAX_SAMPLE = 258, 262, 281
# Pillow widens or narrows these PNG samples to 8 bits, but may leave the transparent colour as the file has it.
_WIDENED_GREY = {"L;2": 85, "L;4": 17}


def to_rgb(image: Image.Image) -> Image.Image:
    """A new image. An unloaded one is loaded."""
    tiles = getattr(image, "tile", None)
    stored = tiles[0][3] if tiles and image.format == "PNG" else None
    image.load()
    clear: Any = image.info.get("transparency")
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        grey = _eight_bits(values, getattr(image, "tag_v2", {}))
        return Image.fromarray(grey if clear is None else np.where(values == clear, np.uint8(255), grey)).convert("RGB")
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        return _through_profile(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert({"La": "LA", "RGBa": "RGBA"}.get(image.mode, image.mode))
    if clear is not None and stored in _WIDENED_GREY and clear * _WIDENED_GREY[stored] <= 255:
        image.info["transparency"] = clear * _WIDENED_GREY[stored]
    elif clear is not None and stored == "RGB;16B":
        image.info["transparency"] = tuple(sample >> 8 for sample in clear)
    rgba, flat = image.convert("RGBA"), Image.new("RGB", image.size, BACKGROUND)
    flat.paste(rgba, mask=rgba)
    return flat


def _through_profile(image: Image.Image) -> Image.Image:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        converted = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
    except (OSError, ImageCms.PyCMSError):
        converted = None
    return converted or image.convert("RGB")


def _eight_bits(values: np.ndarray, tags: Any) -> np.ndarray:
    levels = values.astype(np.float32)
    finite = np.isfinite(levels)
    low, high = (float(levels.min(where=finite, initial=0)), float(levels.max(where=finite, initial=0)))
    white = _white_level(values, high, tags)
    if low < 0 or white is None:
        low = float(levels.min(where=finite, initial=high))
        levels -= low
        white = (high - low) or 1
    levels *= 255 / white
    grey = np.nan_to_num(levels, copy=False).clip(0, 255, out=levels).round(out=levels).astype(np.uint8)
    return 255 - grey if tags.get(_PHOTOMETRIC) == 0 else grey


def _white_level(values: np.ndarray, high: float, tags: Any) -> float | None:
    """The value that stands for white, or None where only the image's own range can tell."""
    if values.dtype.kind == "f":
        return next((white for white in (1, 255, 65535) if high <= white * 1.001), None)
    for declared in (np.max(tags.get(_MAX_SAMPLE, 0)), 2 ** int(np.max(tags.get(_BITS_PER_SAMPLE, 16))) - 1):
        if 0 < declared < 65535 and high <= declared:
            return float(declared)
    # Scientific cameras put 8 or 12 bits in wider files, which at full scale would be black or nearly so.
    if high < 4096 and (values % 257).any():
        return 255 if high < 256 else 4095
    return 65535 if high <= 65535 else None

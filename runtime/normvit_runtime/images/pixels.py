"""Turns any of Pillow's modes into 8-bit sRGB."""

import functools
import io
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageCms

from normvit_runtime.images import depth
from normvit_runtime.images.bands import Bands
from normvit_runtime.images.strips import mapped

BACKGROUND = (255, 255, 255)

_EXTRA_SAMPLES, _PROFILE = 338, 34675
_GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 42113)
# Pillow widens or narrows these PNG samples to 8 bits, but may leave the transparent colour as the file has it.
_WIDENED_GREY = {"L;2": 85, "L;4": 17}


@dataclass(frozen=True)
class Decoding:
    """How stored values become the pixels that a model sees. A run keeps its own."""

    # The values that are black and white in a 16-bit or floating-point image. Without it, each image decides.
    scale: tuple[float, float] | None = None
    # Predictions depend on the pixels, so a model keeps the rules that it was trained under. Under "v1", only a CMYK
    # profile is applied, any fourth band is alpha, and no value means no-data.
    rules: Literal["v1", "v2"] = "v2"


DEFAULT = Decoding()


def to_rgb(image: Any, decoding: Decoding = DEFAULT) -> Image.Image:
    """A new image. An unloaded one is loaded."""
    if (values := deep_values(image)) is not None:
        return _from_deep(image, values, decoding)
    tiles = getattr(image, "tile", None)
    stored = tiles[0][3] if tiles and image.format == "PNG" else None
    image.load()
    profile = image.info.get("icc_profile") if image.mode == "CMYK" or decoding.rules != "v1" else None
    if not image.has_transparency_data:
        return _in_srgb(image, profile)
    in_doubt = image.mode == "RGBA" and image.format == "TIFF" and decoding.rules != "v1"
    if in_doubt and not _is_alpha(np.asarray(image.getchannel(3)), image.tag_v2):
        return _in_srgb(image, profile)
    clear: Any = image.info.get("transparency")
    image = image.convert({"La": "LA", "RGBa": "RGBA"}.get(image.mode, image.mode))
    if clear is not None and stored in _WIDENED_GREY and clear * _WIDENED_GREY[stored] <= 255:
        image.info["transparency"] = clear * _WIDENED_GREY[stored]
    elif clear is not None and stored == "RGB;16B":
        image.info["transparency"] = tuple(sample >> 8 for sample in clear)
    rgba = image.convert("RGBA")
    return _on_white(_in_srgb(rgba, profile), rgba)


def deep_values(image: Any) -> np.ndarray | None:
    """The values of an image of more than 8 bits, or of one that only `Bands` reads."""
    if isinstance(image, Bands):
        return image.values()
    return np.asarray(image) if image.mode.startswith(("I", "F")) else None


def shown_bands(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 2 else values[..., :3] if values.shape[2] > 2 else values[..., 0]


def _from_deep(image: Any, values: np.ndarray, decoding: Decoding) -> Image.Image:
    tags, levels = getattr(image, "tag_v2", {}), shown_bands(values)
    if levels.dtype != np.uint8:
        levels = depth.eight_bits(levels, tags, decoding.scale, decoding.rules == "v1")
    if (clear := image.info.get("transparency")) is not None:
        levels = np.where(values == clear, np.uint8(255), levels)
    rgb = _in_srgb(Image.fromarray(levels), tags.get(_PROFILE) if isinstance(image, Bands) else None)
    if values.shape[2:] in ((2,), (4,)):
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        last = mapped(lambda x: (np.nan_to_num(x / opaque).clip(0, 1) * 255).round().astype(np.uint8), values[..., -1])
        if _is_alpha(last, tags) and (values.dtype.kind != "f" or values[..., -1].max() == 1):
            return _on_white(rgb, Image.fromarray(last))
    return rgb


def _on_white(rgb: Image.Image, alpha: Image.Image) -> Image.Image:
    flat = Image.new("RGB", rgb.size, BACKGROUND)
    flat.paste(rgb, mask=alpha)
    return flat


def _is_alpha(band: np.ndarray, tags: Any) -> bool:
    """Many TIFF writers call any fourth band alpha. Real alpha is clear or opaque nearly everywhere."""
    if not np.any(tags.get(_EXTRA_SAMPLES, 0)):
        return False
    partial = ((band > 0) & (band < 255)).mean()
    if any(tag in tags for tag in _GEO_TAGS):
        return bool(partial < 0.05 and band.max() == 255)
    return bool(partial < 0.5 or band.min() == band.max())


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = image.mode if image.mode in ("CMYK", "L") else "RGB"
    if isinstance(profile, bytes) and (transform := _transform(profile, mode)):
        return transform.apply(image if image.mode == mode else image.convert(mode))
    return image.convert("RGB")


@functools.lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or belongs to another mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":  # sRGB goes by many names, so it is known by what it does.
        probe = np.stack(np.meshgrid(*[np.arange(0, 256, 51, dtype=np.uint8)] * 3), -1).reshape(1, -1, 3)
        if np.abs(np.asarray(transform.apply(Image.fromarray(probe)), int) - probe).max() <= 2:
            return None
    return transform

"""Converts an image of any Pillow mode to 8-bit sRGB."""

import functools
import io
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageCms

from normvit_runtime.images import depth
from normvit_runtime.images.strips import mapped

BACKGROUND = (255, 255, 255)

_EXTRA_SAMPLES = 338
TAGGED_AS_ALPHA = {_EXTRA_SAMPLES: 2}
_GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 42113)
# Pillow widens or narrows these PNG samples to 8 bits, but may leave the transparent colour as the file has it.
_WIDENED_GREY = {"L;2": 85, "L;4": 17}


@dataclass(frozen=True)
class Decoding:
    """How stored values become the pixels that a model sees. Each model stores its own."""

    # The values that are black and white in a 16-bit or floating-point image. Without it, each image decides.
    scale: tuple[float, float] | None = None
    # Predictions depend on the pixels, so a model keeps the rules that it was trained under. "v2" cuts a 16-bit colour
    # PNG or PPM to 8 bits before scaling. "v1" does so for TIFF too, applies only CMYK profiles, takes any fourth
    # band for alpha, and knows no no-data values.
    rules: Literal["v1", "v2", "v3"] = "v3"


DEFAULT = Decoding()


def to_rgb(image: Any, decoding: Decoding = DEFAULT) -> Image.Image:
    """Return an 8-bit sRGB copy of an image, with any transparency laid on white."""
    if (values := deep_values(image)) is not None:
        profile = image.info.get("icc_profile") if hasattr(image, "values") else None
        return deep_to_rgb(values, decoding, getattr(image, "tag_v2", None), profile, image.info.get("transparency"))
    tiles = getattr(image, "tile", None)
    stored = tiles[0][3] if tiles and image.format == "PNG" else None
    image.load()
    profile = image.info.get("icc_profile") if image.mode == "CMYK" or decoding.rules != "v1" else None
    if not image.has_transparency_data:
        return _in_srgb(image, profile)
    may_be_data = image.mode == "RGBA" and image.format == "TIFF" and decoding.rules != "v1"
    if may_be_data and not _is_alpha(np.asarray(image.getchannel(3)), image.tag_v2):
        return _in_srgb(image, profile)
    clear: Any = image.info.get("transparency")
    image = image.convert({"La": "LA", "RGBa": "RGBA"}.get(image.mode, image.mode))
    if clear is not None and stored in _WIDENED_GREY and clear * _WIDENED_GREY[stored] <= 255:
        image.info["transparency"] = clear * _WIDENED_GREY[stored]
    elif clear is not None and stored == "RGB;16B":
        image.info["transparency"] = tuple(sample >> 8 for sample in clear)
    rgba = image.convert("RGBA")
    return _on_white(_in_srgb(rgba, profile), rgba)


def is_deep(image: Any) -> bool:
    """Return whether an image has more than 8 bits a sample, or bands that Pillow cannot read."""
    return image.mode.startswith(("I", "F")) or hasattr(image, "values")


def deep_values(image: Any) -> np.ndarray | None:
    """Return the stored values of an image that `is_deep`, or else None."""
    if hasattr(image, "values"):
        return image.values()
    return np.asarray(image) if is_deep(image) else None


def shown_bands(values: np.ndarray) -> np.ndarray:
    """Return the bands that become the picture: the first three, or else the first one."""
    return values if values.ndim == 2 else values[..., :3] if values.shape[2] > 2 else values[..., 0]


def deep_to_rgb(
    values: np.ndarray, decoding: Decoding, tags: Any = None, profile: bytes | None = None, transparent: Any = None
) -> Image.Image:
    """Scale values in (H, W) or (H, W, bands) to 8-bit sRGB. `tags` are a TIFF's, and `transparent` is a PNG's."""
    levels = shown_bands(values)
    if levels.dtype != np.uint8:
        levels = depth.eight_bits(levels, tags or {}, decoding.scale, decoding.rules == "v1")
    rgb = _in_srgb(Image.fromarray(levels), profile)
    if transparent is not None:
        return _on_white(rgb, Image.fromarray(np.atleast_3d(values != transparent).any(2)))
    if values.shape[2:] in ((2,), (4,)):
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        last = mapped(lambda x: (np.nan_to_num(x / opaque).clip(0, 1) * 255).round().astype(np.uint8), values[..., -1])
        if tags is None or (_is_alpha(last, tags) and (values.dtype.kind != "f" or values[..., -1].max() == 1)):
            return _on_white(rgb, Image.fromarray(last))
    return rgb


def _on_white(rgb: Image.Image, alpha: Image.Image) -> Image.Image:
    flat = Image.new("RGB", rgb.size, BACKGROUND)
    flat.paste(rgb, mask=alpha)
    return flat


def _is_alpha(band: np.ndarray, tags: Any) -> bool:
    """Return whether a TIFF's last band is transparency, and not a measurement such as infrared."""
    # Many writers tag any fourth band as alpha. Real alpha is clear or opaque nearly everywhere.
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
    """Return an ICC profile's transform to sRGB, or None if it is sRGB already, damaged or for another mode."""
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

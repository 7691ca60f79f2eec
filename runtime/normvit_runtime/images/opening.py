"""Opens an image file with the right decoder, leaving Pillow's process-wide settings as they are."""

import contextlib
import functools
import io
import struct
import threading
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from normvit_runtime.images import bands
from normvit_runtime.images.pixels import Decoding

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")

_WIDTH, _HEIGHT, _BITS_PER_SAMPLE = 256, 257, 258
_truncation_lock = threading.Lock()


@contextlib.contextmanager
def open_stream(stream: IO[bytes], decoding: Decoding, max_pixels: int) -> Iterator[Any]:
    """Yield a stream's first frame, not yet decoded, as a Pillow image or as `Bands`."""
    with _refusing_truncation():
        image = _identify(stream, decoding)
        if image.width * image.height > max_pixels:
            raise ValueError(f"over the limit of {max_pixels // 10**6} megapixels; shrink it")
        if image.format == "TIFF" and image.width * image.height > (Image.MAX_IMAGE_PIXELS or max_pixels):
            # Pillow would test its own limit as it allocates this.
            image.im = Image.new(image.mode, (image.tag_v2[_WIDTH], image.tag_v2[_HEIGHT]), None).im
        if decoding.rules not in ("v1", "v2") and has_16_bit_colour(image):
            image.values = functools.partial(_png_values if image.format == "PNG" else _ppm_values, stream)
        yield image


def _identify(stream: IO[bytes], decoding: Decoding) -> Any:
    stream.seek(0)
    is_tiff = stream.read(4) in bands.SIGNATURES
    try:
        image = _open_in_pillow(stream)
    except UnidentifiedImageError:
        with contextlib.suppress(Exception):
            if is_tiff:
                return bands.Bands(stream)
        raise
    is_cut_to_8_bits = is_tiff and image.mode.startswith("RGB") and max(image.tag_v2.get(_BITS_PER_SAMPLE, [8])) > 8
    if is_cut_to_8_bits and decoding.rules != "v1" and (whole := bands.Bands(stream)).is_decodable:
        return whole
    return image


def _open_in_pillow(stream: IO[bytes]) -> Any:
    """Do what `Image.open` does, but without its pixel limit, which is below the size of some phones' photos."""
    Image.init()
    stream.seek(0)
    start = stream.read(16)
    for factory, accepts in (Image.OPEN[name] for name in FORMATS if name in Image.OPEN):
        # A string is the reason why this build of Pillow cannot read the format.
        if accepts and (answer := accepts(start)) and not isinstance(answer, str):
            stream.seek(0)
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
                return factory(stream, "")
    raise UnidentifiedImageError(f"damaged, or not one of {', '.join(FORMATS)}; convert or remove it")


def has_16_bit_colour(image: Any) -> bool:
    """Return whether an undecoded PNG or PPM has several bands of more than 8 bits, which Pillow would cut to 8."""
    if image.format not in ("PNG", "PPM") or not image.mode.startswith("RGB") or not image.tile:
        return False
    layout = image.tile[0].args
    return layout.endswith(";16B") if isinstance(layout, str) else layout[-1] > 255


def _png_values(stream: IO[bytes]) -> np.ndarray:
    """Return all 16 bits of a PNG. Read as big-endian, Pillow keeps each high byte, and as little-endian each low."""

    def read_as(layout: str) -> np.ndarray:
        image = _open_in_pillow(stream)
        image.tile = [image.tile[0]._replace(args=layout)]
        return np.asarray(image)

    layout = _open_in_pillow(stream).tile[0].args
    if layout == "LA;16B":
        return read_as("RGBA").view(">u2").astype(np.uint16)
    return read_as(layout).astype(np.uint16) << 8 | read_as(layout.replace("16B", "16L"))


def _ppm_values(stream: IO[bytes]) -> np.ndarray:
    """Return all 16 bits of a PPM, by reading it as a grey image three times as wide."""
    image = _open_in_pillow(stream)
    decoder, _, offset, (_, white) = image.tile[0]
    stream.seek(offset)
    header = f"{'P2' if decoder == 'ppm_plain' else 'P5'} {3 * image.width} {image.height} {white}\n"
    grey = _open_in_pillow(io.BytesIO(header.encode() + stream.read()))
    return np.asarray(grey).astype(np.uint16).reshape(image.height, image.width, 3)


@contextlib.contextmanager
def _refusing_truncation() -> Iterator[None]:
    """Make a truncated file an error, though another library has told Pillow to fill the missing part with grey."""
    if not (ImageFile.LOAD_TRUNCATED_IMAGES or _truncation_lock.locked()):
        yield
        return
    with _truncation_lock:
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before

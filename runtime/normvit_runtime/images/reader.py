"""Reads an image file as upright 8-bit sRGB, for training, evaluation and prediction alike."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from PIL import Image

from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images.opening import open_stream
from normvit_runtime.images.pixels import DEFAULT, Decoding, to_rgb

MAX_PIXELS = 256_000_000
MAX_FILE_BYTES = 2 << 30
SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif mpo png apng webp tif tiff bmp dib gif avif ppm pgm pbm pnm".split()  # noqa: SIM905
)
# Listed with the images, so that they are named as unreadable instead of being passed over in silence.
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".nef", ".arw", ".dcm", ".psd")

_ORIENTATION, _FULL_SIZE, _FULL_BOX = 274, "normvit_full_size", "normvit_full_box"
_Turn = Image.Transpose
# What turns an image of each EXIF orientation upright.
TURNS = {
    2: _Turn.FLIP_LEFT_RIGHT,
    3: _Turn.ROTATE_180,
    4: _Turn.FLIP_TOP_BOTTOM,
    5: _Turn.TRANSPOSE,
    6: _Turn.ROTATE_270,
    7: _Turn.TRANSVERSE,
    8: _Turn.ROTATE_90,
}


class StoredImage(NamedTuple):
    """An image in a folder, an archive or a table: its name for messages, and a function that opens it."""

    name: str
    open: Callable[[], IO[bytes]]


ImageFileLike = str | os.PathLike[str] | StoredImage


class JpegSide(int):
    """A `min_side` that only a JPEG's decoder reduces to, so a caller with decoded pixels has nothing to repeat.

    An image that is read with it remembers its `full_size`, in which a detector gives its boxes.
    """


def full_size(image: Image.Image) -> tuple[int, int]:
    """Return the upright size of an image before it was reduced to a `JpegSide`."""
    return image.info.get(_FULL_SIZE, image.size)


def full_box(image: Image.Image) -> tuple[float, float, float, float]:
    """Return the part of an image that its `full_size` covers. A JPEG's decoder rounds reduced sides up."""
    return image.info.get(_FULL_BOX, (0, 0, *image.size))


def read_image(path: str | os.PathLike[str], min_side: int | None = None) -> Image.Image:
    """Return the first frame as upright 8-bit sRGB, with any transparency laid on white.

    Args:
        path: The image file.
        min_side: With it, a larger image may come back reduced, its short side still at least this.
    """
    return decode_image(path, min_side, DEFAULT)


def decode_image(file: ImageFileLike, min_side: int | None, decoding: Decoding) -> Image.Image:
    """Do as `read_image` does, under a model's own decoding rules."""
    with opened(file, decoding) as image:
        rgb = drafted(image, min_side, decoding)
    return reduced(rgb, min_side)


def drafted(image: Image.Image, min_side: int | None, decoding: Decoding) -> Image.Image:
    """Decode an opened image as upright RGB. A JPEG comes at 1/2, 1/4 or 1/8 of its size if `min_side` allows."""
    width, height = image.size
    draft = image.draft(None, (min_side, min_side)) if min_side else None
    rgb = upright_rgb(image, decoding)
    if draft and isinstance(min_side, JpegSide):
        turn, (*_, across, down) = orientation(image), draft[1]
        if turn > 4:
            width, height, across, down = height, width, down, across
        # The surplus is stored on the right and at the bottom, and turns with the image.
        left, top = (rgb.width - across) * (turn in (2, 3, 6, 7)), (rgb.height - down) * (turn in (3, 4, 7, 8))
        rgb.info |= {_FULL_SIZE: (width, height), _FULL_BOX: (left, top, left + across, top + down)}
    return rgb


def reduced(image: Image.Image, min_side: int | None) -> Image.Image:
    """Shrink an image by the largest integer factor that leaves its short side at least `min_side`."""
    factor = min(image.size) // min_side if min_side and not isinstance(min_side, JpegSide) else 1
    return image.reduce(factor) if factor > 1 else image


def upright_rgb(image: Image.Image, decoding: Decoding = DEFAULT) -> Image.Image:
    rgb = to_rgb(image, decoding)
    turn = TURNS.get(orientation(image))
    rgb.info = {}
    return rgb if turn is None else rgb.transpose(turn)


def orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that is still to be applied. Pillow turns a TIFF itself as it loads."""
    try:
        value = 1 if image.format == "TIFF" else image.getexif().get(_ORIENTATION)
    except Exception:  # Damaged metadata does not spoil the pixels.
        return 1
    return value if isinstance(value, int) and value in TURNS else 1


def upright_size(path: ImageFileLike) -> tuple[int, int]:
    """Return the width and height of `read_image(path)`, from the header where the format allows."""
    with opened(path) as image:
        return (image.height, image.width) if orientation(image) > 4 else image.size


def open_file(path: str | os.PathLike[str]) -> IO[bytes]:
    """Open a regular file to read. Anything else is refused, since opening a pipe would wait for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("it is not a file")
    return open(path, "rb")


@contextmanager
def opened(file: ImageFileLike, decoding: Decoding = DEFAULT) -> Iterator[Any]:
    """Yield a file's image, not yet decoded. Any error, also inside the block, becomes UnreadableImage."""
    path = file.name if isinstance(file, StoredImage) else file
    try:
        with file.open() if isinstance(file, StoredImage) else open_file(file) as stream:
            if not (size := stream.seek(0, os.SEEK_END)):
                raise ValueError("the file is empty")
            if size > MAX_FILE_BYTES:
                raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
            with open_stream(stream, decoding, MAX_PIXELS) as image:
                yield image
    except Exception as error:  # Pillow's decoders raise many kinds.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImage(f"{path}: {reason}") from error

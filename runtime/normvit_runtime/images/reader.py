"""The one image reader. Training, evaluation and prediction all see what it returns."""

import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any, NamedTuple

from PIL import Image, ImageFile, UnidentifiedImageError

from normvit_runtime.errors import UnreadableImage
from normvit_runtime.images import bands
from normvit_runtime.images.pixels import DEFAULT, Decoding, to_rgb

MAX_PIXELS = 256_000_000
MAX_FILE_BYTES = 2 << 30
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif mpo png apng webp tif tiff bmp dib gif avif ppm pgm pbm pnm".split()  # noqa: SIM905
)
# Listed with the images, so that they are named as unreadable instead of being passed over in silence.
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".nef", ".arw", ".dcm", ".psd")

_ORIENTATION, _BITS_PER_SAMPLE = 274, 258
_Turn = Image.Transpose
TURNS = {
    2: _Turn.FLIP_LEFT_RIGHT,
    3: _Turn.ROTATE_180,
    4: _Turn.FLIP_TOP_BOTTOM,
    5: _Turn.TRANSPOSE,
    6: _Turn.ROTATE_270,
    7: _Turn.TRANSVERSE,
    8: _Turn.ROTATE_90,
}

# Pillow's own limit is global, and below the size of some phones' photos.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
_lenience = threading.Lock()


class StoredImage(NamedTuple):
    """An image wherever it is kept: its name for messages, and a way to its bytes."""

    name: str
    open: Callable[[], IO[bytes]]


ImageFileLike = str | os.PathLike[str] | StoredImage


def read_image(path: str | os.PathLike[str], min_side: int | None = None, *, enough: int | None = None) -> Image.Image:
    """The first frame as upright 8-bit sRGB, with any transparency laid on white.

    Args:
        path: The image file.
        min_side: With it, a larger image may come back reduced, its short side still at least this.
        enough: Another name for `min_side`.
    """
    return decode_image(path, min_side or enough, DEFAULT)


def decode_image(file: ImageFileLike, min_side: int | None, decoding: Decoding) -> Image.Image:
    with opened(file, decoding) as image:
        if min_side:
            image.draft(None, (min_side, min_side))
        rgb = upright_rgb(image, decoding)
    factor = min(rgb.size) // min_side if min_side else 1
    return rgb.reduce(factor) if factor > 1 else rgb


def upright_rgb(image: Image.Image, decoding: Decoding = DEFAULT) -> Image.Image:
    rgb = to_rgb(image, decoding)
    turn = TURNS.get(orientation(image))
    rgb.info = {}
    return rgb if turn is None else rgb.transpose(turn)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied. Pillow turns a TIFF itself as it loads."""
    try:
        value = 1 if image.format == "TIFF" else image.getexif().get(_ORIENTATION)
    except Exception:  # Damaged metadata does not spoil the pixels.
        return 1
    return value if isinstance(value, int) and value in TURNS else 1


def upright_size(path: ImageFileLike) -> tuple[int, int]:
    """The width and height of `read_image(path)`, from the header where the format allows."""
    with opened(path) as image:
        return (image.height, image.width) if orientation(image) > 4 else image.size


def open_file(path: str | os.PathLike[str]) -> IO[bytes]:
    """Only a plain file, since opening a pipe would wait for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("it is not a file")
    return open(path, "rb")


@contextmanager
def opened(file: ImageFileLike, decoding: Decoding = DEFAULT) -> Iterator[Any]:
    """The file as Pillow opens it, within our limits. Whatever goes wrong inside becomes UnreadableImage."""
    path = file.name if isinstance(file, StoredImage) else file
    try:
        with file.open() if isinstance(file, StoredImage) else open_file(file) as stream:
            if not (size := stream.seek(0, os.SEEK_END)):
                raise ValueError("the file is empty")
            if size > MAX_FILE_BYTES:
                raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
            with _refusing_truncation(), _identified(stream, decoding) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImage(f"{path}: over the limit of {MAX_PIXELS // 10**6} megapixels; shrink it") from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{path}: damaged, or not one of {', '.join(FORMATS)}; convert or remove it") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImage(f"{path}: {reason}") from error


def _identified(stream: IO[bytes], decoding: Decoding) -> AbstractContextManager[Any]:
    stream.seek(0)
    is_tiff = stream.read(4) in bands.SIGNATURES
    Image.init()
    try:
        image: Any = Image.open(stream, formats=[name for name in FORMATS if name in Image.OPEN])
    except UnidentifiedImageError as error:
        if not is_tiff:
            raise
        try:
            return nullcontext(bands.Bands(stream))
        except Exception:
            raise error from None
    cut_to_8_bits = is_tiff and image.mode.startswith("RGB") and max(image.tag_v2.get(_BITS_PER_SAMPLE, [8])) > 8
    if cut_to_8_bits and decoding.rules != "v1" and (whole := bands.Bands(stream)).is_decodable:
        return nullcontext(whole)
    return image


@contextmanager
def _refusing_truncation() -> Iterator[None]:
    """Some libraries tell Pillow, for the whole process, to fill half a file with grey."""
    if not (ImageFile.LOAD_TRUNCATED_IMAGES or _lenience.locked()):
        yield
        return
    with _lenience:
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before

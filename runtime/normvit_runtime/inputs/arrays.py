"""Reads one input of `predict` as 8-bit RGB, so that an array, a tensor or a PIL image gives its file's pixels."""

import io
import sys
from typing import Any

import numpy as np
from PIL import Image

from normvit_runtime.errors import NormvitError, UnreadableImage
from normvit_runtime.images.opening import has_16_bit_colour
from normvit_runtime.images.pixels import DEFAULT, TAGGED_AS_ALPHA, Decoding, deep_to_rgb
from normvit_runtime.images.reader import StoredImage, decode_image, reduced, upright_rgb
from normvit_runtime.inputs.paths import UNPACK_IT, is_archive


def is_tensor(item: Any) -> bool:
    """Return whether it is a PyTorch tensor, without importing torch."""
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def copied(item: Any, decoding: Decoding) -> bytes | np.ndarray | Image.Image:
    """Return an image in memory so that its owner cannot change it: a file's bytes, an RGB array or upright RGB."""
    if isinstance(item, bytes):
        return item
    return item.copy() if _is_rgb_bytes(item) else read_input(item, None, decoding)


def read_input(item: Any, min_side: int | None, decoding: Decoding = DEFAULT) -> Image.Image:
    """Return a path, a file's bytes, a PIL image, an array or a tensor as upright RGB, reduced towards `min_side`."""
    if isinstance(item, UnreadableImage):
        raise item
    if is_archive(item):
        raise UnreadableImage(f"{item}: it {UNPACK_IT}")
    if isinstance(item, str):
        return decode_image(item, min_side, decoding)
    if isinstance(item, bytes):
        return decode_image(StoredImage("an image in memory", lambda: io.BytesIO(item)), min_side, decoding)
    if _is_rgb_bytes(item):
        return reduced(Image.fromarray(item), min_side)
    if not isinstance(item, Image.Image):
        return reduced(_from_array(_as_array(item), decoding), min_side)
    file = getattr(item, "filename", "")
    if file and has_16_bit_colour(item) and item.tell() == 0:
        return decode_image(file, min_side, decoding)
    try:
        return reduced(upright_rgb(item, decoding), min_side)
    except (OSError, ValueError) as error:
        raise UnreadableImage(f"{file or 'an image in memory'}: {error}") from error


def _is_rgb_bytes(item: Any) -> bool:
    return type(item) is np.ndarray and item.dtype == np.uint8 and item.shape[2:] == (3,) and item.size > 0


def _as_array(item: Any) -> np.ndarray:
    if is_tensor(item):
        # NumPy has no bfloat16.
        item = item.float() if item.is_floating_point() and item.element_size() < 4 else item
        item = item.detach().cpu().numpy()
        item = np.moveaxis(item, 0, -1) if item.ndim == 3 else item
    item = item.astype(np.float32) if item.dtype == np.float16 else item
    return item[..., 0] if item.shape[2:] == (1,) else item


def _from_array(array: np.ndarray, decoding: Decoding) -> Image.Image:
    is_rgba = array.shape[2:] == (4,) and array.dtype.kind != "i"
    is_image = array.size and array.dtype.kind in "uif" and (array.ndim == 2 or array.shape[2:] == (3,) or is_rgba)
    # Negative floats are nearly always normalized pixels, unless the model was trained on such measurements.
    if not is_image or (array.dtype.kind == "f" and not decoding.scale and (array < 0).any()):
        raise NormvitError(
            f"Cannot predict on {array.dtype} values of shape {array.shape}. Give pixels as a file holds them, not "
            "normalized: arrays as (H, W) or (H, W, 3), tensors as (3, H, W)."
        )
    black, white = decoding.scale or (0, 1)
    if array.dtype.kind == "f" and white >= 255 and array.min() >= 0 and 0 < array.max() <= 1:
        raise NormvitError(
            f"This model takes values from {black:g} to {white:g}, so floats from 0 to 1 would all look alike. Give "
            "the values as its training files hold them."
        )
    # For a model of deep images a fourth band may be infrared, so it is judged as a TIFF's is.
    return deep_to_rgb(array, decoding, TAGGED_AS_ALPHA if decoding.scale and array.dtype != np.uint8 else None)

"""What `predict` accepts: files, folders, globs, PIL images, arrays and tensors."""

import glob
import os
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from normvit_runtime.errors import NormvitError, UnreadableImage
from normvit_runtime.files.listing import is_image, is_system_file, walk_all
from normvit_runtime.images.pixels import DEFAULT, Decoding
from normvit_runtime.images.reader import decode_image, upright_rgb

_SINGLE = (str, os.PathLike, Image.Image, np.ndarray)
_PACKED = (".zip", ".tar", ".tgz", ".parquet", ".7z", ".rar", ".gz", ".bz2", ".xz", ".zst")
_UNPACK = "is an archive, and predict takes loose images. Unpack it, and give the folder"


def _is_packed(item: Any) -> bool:
    return isinstance(item, str) and item.lower().endswith(_PACKED)


def _is_tensor(item: Any) -> bool:
    """Whoever holds a tensor has imported torch already."""
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def _is_single(item: Any) -> bool:
    return isinstance(item, _SINGLE) or _is_tensor(item)


def expand(inputs: Any) -> list[Any]:
    """One entry an image: its path as a string, or the image itself."""
    if _is_single(inputs) and getattr(inputs, "ndim", 0) != 4:
        inputs = [inputs]
    if not isinstance(inputs, Iterable) or isinstance(inputs, bytes):
        raise NormvitError(f"Cannot predict on a {type(inputs).__name__}. Give paths, PIL images or arrays.")
    found: list[Any] = []
    for item in inputs:
        if not _is_single(item):
            raise NormvitError(f"Cannot predict on a {type(item).__name__}. Give paths, PIL images or arrays.")
        found += _files(os.path.expanduser(item)) if isinstance(item, str | os.PathLike) else [item]
    # Among images, an archive is skipped like any other unreadable file.
    if found and all(map(_is_packed, found)):
        raise NormvitError(f"{found[0]} {_UNPACK}.")
    return found


def _files(name: str) -> list[str]:
    if os.path.lexists(name) and not os.path.isdir(name):
        return [name]
    matches = [name] if os.path.isdir(name) else sorted(glob.glob(name, recursive=True))
    files = []
    for match in matches:
        if os.path.isdir(match):
            files += [os.path.join(match, file) for file in walk_all(match) if is_image(file) or _is_packed(file)]
        elif (is_image(match) or _is_packed(match)) and not is_system_file(os.path.basename(match)):
            files.append(match)
    images = list(dict.fromkeys(filter(is_image, files)))
    if files and not images:
        raise NormvitError(f"{files[0]} {_UNPACK}.")
    if not images:
        raise NormvitError(f"{name} holds no images." if matches else f"{name} does not exist and matches no file.")
    return images


def read_input(item: Any, min_side: int | None, decoding: Decoding = DEFAULT) -> Image.Image:
    if _is_packed(item):
        raise UnreadableImage(f"{item}: it {_UNPACK}")
    if isinstance(item, str):
        return decode_image(item, min_side, decoding)
    if not isinstance(item, Image.Image):
        item = _from_array(item.detach().cpu().movedim(0, -1).numpy() if _is_tensor(item) else item)
    try:
        return upright_rgb(item, decoding)
    except (OSError, ValueError) as error:
        raise UnreadableImage(f"{getattr(item, 'filename', '') or 'an image in memory'}: {error}") from error


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype != np.uint8 or not array.size or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))):
        raise NormvitError(
            f"Cannot predict on {array.dtype} values of shape {array.shape}. Give uint8, or floats from 0 to 1, not "
            "normalized: arrays as (H, W) or (H, W, 3), tensors as (3, H, W)."
        )
    return Image.fromarray(array)

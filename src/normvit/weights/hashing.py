"""Tells weights, or images, from others by their values."""

import hashlib
from collections.abc import Iterable

from torch import Tensor


def digest(tensors: Iterable[Tensor], prefix: bytes = b"") -> str:
    """The same on every device and in every memory format."""
    hashed = hashlib.sha256(prefix)
    for tensor in tensors:
        hashed.update(tensor.detach().cpu().float().contiguous().numpy().tobytes())
    return hashed.hexdigest()

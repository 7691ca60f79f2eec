"""Hashes the values of tensors."""

import hashlib
from collections.abc import Iterable

from torch import Tensor


def digest(tensors: Iterable[Tensor], prefix: bytes = b"") -> str:
    """Return the SHA-256 of the tensors' float32 values, which is the same on every device and in every layout."""
    hashed = hashlib.sha256(prefix)
    for tensor in tensors:
        hashed.update(tensor.detach().cpu().float().contiguous().numpy().tobytes())
    return hashed.hexdigest()

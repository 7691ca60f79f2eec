"""What `predict` accepts: files, folders, globs, videos, PIL images, arrays and tensors, in a list or a lazy feed."""

from typing import Any

from normvit_runtime.images.pixels import DEFAULT
from normvit_runtime.inputs.arrays import read_input  # noqa: F401
from normvit_runtime.inputs.feed import Feed


def expand(images: Any) -> list[Any]:
    return [entry.image for entry in Feed(images, DEFAULT).known]

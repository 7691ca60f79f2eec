"""For each op, the functions that allocate its outputs and call a backend's kernels, outside autograd."""

from typing import Any

from torch import Tensor

from normvit.ops import cpu


def kernels(backend: str) -> Any:
    """Return the kernels of the `cpu` or `triton` backend. Both have the same function names."""
    if backend == "cpu":
        return cpu.kernels
    from normvit.ops import gpu  # Importing Triton is slow, and it may be missing.

    return gpu


def empty_like_each(*tensors: Tensor) -> list[Tensor]:
    """Return an uninitialized, contiguous tensor of the shape and dtype of each."""
    return [x.new_empty(x.shape) for x in tensors]

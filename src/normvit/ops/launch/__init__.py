"""For each op, the functions that allocate its outputs and call a backend's kernels. They know nothing of autograd."""

from typing import Any

from normvit.ops import cpu


def kernels(backend: str) -> Any:
    """The kernels of `cpu` or `triton`, which go by the same names."""
    if backend == "cpu":
        return cpu.kernels
    from normvit.ops import gpu  # Importing Triton is slow, and it may be missing.

    return gpu

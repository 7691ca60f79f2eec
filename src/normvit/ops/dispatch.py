"""Chooses between the fused kernels and the reference."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from normvit.errors import BackendError
from normvit.ops import cpu, self_check
from normvit.ops.tensors import is_readable

BACKENDS = ("auto", "reference", "cpu", "triton")
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)

_HAS_TRITON = importlib.util.find_spec("triton") is not None
_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_check_results: dict[tuple[torch.device, torch.dtype, tuple[int, int] | None], bool] = {}


class _Choice:
    """The chosen backend. All threads share it, since autograd's must recompute on the backend that ran forward."""

    name = os.environ.get("NORMVIT_BACKEND") or "auto"


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Run the whole process on one backend, inside a `with` block.

    Args:
        name: `auto`, `reference`, `cpu` or `triton`. A backend that is named raises where `auto` would fall back.
    """
    _check(name)
    previous, _Choice.name = _Choice.name, name
    try:
        yield
    finally:
        _Choice.name = previous


def requested() -> str:
    """Return the backend name that the user chose, which may be `auto`."""
    _check(_Choice.name)
    return _Choice.name


def _check(name: str) -> None:
    if name not in BACKENDS:
        raise BackendError(f"Unknown backend {name!r}. Give normvit.backend or NORMVIT_BACKEND one of {BACKENDS}.")
    if name == "cpu" and cpu.kernels is None:
        raise BackendError(f"The cpu backend is unavailable: {cpu.why_missing}.")
    if name == "triton" and not _HAS_TRITON:
        raise BackendError("The triton backend is unavailable: Triton is not installed. It comes with CUDA's torch.")


def select(x: torch.Tensor, *others: torch.Tensor | None) -> str:
    """Return the backend for a call with these tensors: `reference`, `cpu` or `triton`."""
    name = requested()
    if name == "reference" or _needs_torch_operators() or not _is_kernel_input(x, x):
        return "reference"
    for other in others:
        if other is not None and not _is_kernel_input(other, x):
            return "reference"
    if x.dtype in KERNEL_DTYPES:
        if name == "triton" and (x.is_cuda or (x.is_cpu and _INTERPRETED)):
            return "triton"
        if name != "triton" and x.is_cpu and cpu.kernels is not None:
            return "cpu"
        if name == "auto" and x.is_cuda and triton_works(x.device, x.dtype):
            return "triton"
    if name != "auto":
        raise BackendError(f"The {name} backend cannot run {x.dtype} tensors on {x.device}. Use auto or reference.")
    return "reference"


def triton_works(device: torch.device, dtype: torch.dtype, binorm_tile: tuple[int, int] | None = None) -> bool:
    """Return whether the Triton kernels match the PyTorch reference, checking once for each set of arguments."""
    key = (device, dtype, binorm_tile)
    if key not in _check_results:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False  # The check must read its results, which a CUDA graph cannot.
        _check_results[key] = self_check.passes(*key)
    return _check_results[key]


# This equals the decorator torch.compiler.assume_constant_result, which would import the whole compiler.
triton_works._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_kernel_input(x: torch.Tensor, first: torch.Tensor) -> bool:
    """Return whether a kernel can read x, and x is on the same device as `first`."""
    # A compiled graph calls the registered op, and PyTorch's dispatcher materializes lazy tensors before that.
    readable = x.numel() > 0 and not x.is_meta if torch.compiler.is_compiling() else is_readable(x)
    return readable and x.device == first.device


def _needs_torch_operators() -> bool:
    """Return whether export, tracing, a function transform or FLOP counting needs PyTorch's own operators."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active()
    return (
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or (is_traced() and any("FlopCounter" in type(mode).__name__ for mode in _get_current_dispatch_mode_stack()))
    )


def is_traced() -> bool:
    """Return whether a compiler or a dispatch mode records the operators, so that kernels must be registered ops."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


def to_kernel_dtype(x: torch.Tensor) -> torch.Tensor:
    """Return x, converted to float32 if it is float16 and bound for the CPU kernels, which have no float16."""
    return x.float() if x.dtype == torch.float16 and x.is_cpu and _Choice.name != "triton" else x


def is_fp16_autocast(device: torch.device) -> bool:
    """Return whether float16 autocast is on for this device."""
    return torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.float16


def overflowed_fp16(x: torch.Tensor) -> bool:
    """Return whether x was computed under float16 autocast and is not finite. A graph being recorded cannot tell."""
    if is_traced() or not is_readable(x) or not is_fp16_autocast(x.device) or _needs_torch_operators():
        return False
    return not (x.is_cuda and torch.cuda.is_current_stream_capturing()) and not x.isfinite().all()


def uses_vibid_kernels() -> bool:
    """Return whether ViBid runs on the C++ kernels. Without AVX2 or NEON they are slow, so `auto` avoids them."""
    return cpu.has_wide_vectors() or requested() == "cpu"


def may_fuse_layers(x: torch.Tensor) -> bool:
    """Return whether several layers may run on x as one fused training op: eagerly, on the CPU, with gradients.

    Without gradients there is no memory to save, and a compiler or a dispatch mode should see the separate layers.
    """
    return not is_traced() and torch.is_grad_enabled() and select(x) == "cpu" and x.dtype != torch.float16


def are_kernel_parameters(*parameters: torch.Tensor | None) -> bool:
    """Return whether every tensor is present, readable, float32, on the CPU, and contiguous if it is a vector."""
    return all(
        p is not None
        and is_readable(p)
        and p.is_cpu
        and p.dtype == torch.float32
        and (p.dim() > 1 or p.is_contiguous())
        for p in parameters
    )


def describe_backend(device: torch.device) -> str:
    """Return a phrase, for the user, that names the kernels that run float32 tensors on this device."""
    chosen = select(torch.ones(1, device=device))
    if chosen == "cpu" and cpu.kernels is not None:
        return f"native kernels ({cpu.kernels.instruction_set})"
    return "Triton kernels" if chosen == "triton" else "PyTorch reference"

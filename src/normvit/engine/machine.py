"""A device's memory and precision, and the defaults that depend on them."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from normvit import host
from normvit_runtime.errors import NormvitError, OutOfMemory

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def device_memory(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else host.memory()


def native_precision(device: torch.device) -> str:
    """Return the fastest training precision that the device has hardware for."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, precision: str) -> contextlib.AbstractContextManager[object]:
    """Return the context in which a model runs at a run's precision."""
    return contextlib.nullcontext() if precision == "fp32" else torch.autocast(device.type, DTYPES[precision])


def default_workers(device: torch.device) -> int:
    """Return the default number of loader processes. On a few cores they only take time from the model."""
    if sys.platform != "linux":
        return 0  # Spawned workers would run a user's script again from the top.
    return min(host.cores() // 4, 4) if device.type == "cpu" else min(host.cores() - 1, 12)


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the system after every step, only to fault them in again."""
    trim_threshold, mmap_threshold = -1, -3
    with contextlib.suppress(OSError, AttributeError):
        library = ctypes.CDLL("libc.so.6")
        library.mallopt(mmap_threshold, 32 << 20)
        library.mallopt(trim_threshold, 1 << 30)


def kept_for_backward(model: nn.Module, *inputs: object) -> int:
    """Return the bytes of activations that a forward pass saves for backward, without the weights."""
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.state_dict().values()}
    kept: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: None):  # type: ignore[arg-type,return-value]
        model(*inputs)
    return sum(tensor.untyped_storage().nbytes() for at, tensor in kept.items() if at not in weights)


def peak_memory(device: torch.device, work: Callable[[], object]) -> int:
    """Return the most GPU memory that `work` allocates at once, in bytes."""
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    work()
    return torch.cuda.max_memory_allocated(device) - before


@contextlib.contextmanager
def deterministic_convolutions() -> Iterator[None]:
    """Make cuDNN deterministic inside the block.

    `cudnn.flags` would also override the caller's choice of TF32, and on torch 2.9 warn of doing so.
    """
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


@contextlib.contextmanager
def explaining_memory(remedy: str, smaller: int | None = None) -> Iterator[None]:
    """Turn out-of-memory errors in the block into a message with `remedy`. `smaller` is a micro-batch to retry."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        signs = ("out of memory", "can't allocate memory", "bad_alloc", "could not create a primitive")
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs):
            explained = OutOfMemory(f"Out of memory. {remedy}")
            explained.smaller = smaller
            raise explained from error
        if "DataLoader worker" in str(error) or "shared memory" in str(error):
            raise NormvitError(
                "A loader process died, most often for lack of memory or of room in /dev/shm. "
                "Lower --workers and run the same command again to resume."
                + ' A script needs `if __name__ == "__main__":` to have workers here.'
                * (sys.platform != "linux")
            ) from error
        raise

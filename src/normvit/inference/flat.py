"""Keeps a fused part's tensors in one flat parameter for each dtype, and in memory that its native steps can rely on.

A flat parameter has no memory format to change, and so few are cheap to watch at every call.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from normvit.errors import BackendError
from normvit.ops.tensors import is_readable

_CACHE_LINE = 64


@dataclass(frozen=True)
class Location:
    """Where one tensor lies."""

    dtype: torch.dtype
    start: int
    shape: torch.Size

    def view(self, memory: dict[torch.dtype, Tensor]) -> Tensor:
        return memory[self.dtype][self.start : self.start + self.shape.numel()].view(self.shape)


class FlatWeights:
    """The native steps hold bare addresses, and a parameter's storage can be moved or freed under them, as by
    `share_memory_` or by sending it to another process. So they read only storages that are never given out.
    """

    def __init__(self) -> None:
        self._sizes: dict[torch.dtype, int] = {}
        self._memory: dict[torch.dtype, Tensor] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_memory": {}}

    def reserve(self, tensor: Tensor) -> Location:
        start, count = self._sizes.get(tensor.dtype, 0), tensor.numel()
        self._sizes[tensor.dtype] = start + count + -count % (_CACHE_LINE // tensor.element_size())
        return Location(tensor.dtype, start, tensor.shape)

    def parameters(self, tensors: dict[Location, Tensor]) -> dict[str, nn.Parameter]:
        """Each is a second storage over the private memory, so the weights are held once until it is moved."""
        with torch.inference_mode(False):
            self._memory = {dtype: torch.zeros(size, dtype=dtype, device="cpu") for dtype, size in self._sizes.items()}
            for location, tensor in tensors.items():
                location.view(self._memory).copy_(tensor.detach())
            return {
                _name(dtype): nn.Parameter(torch.from_dlpack(flat), requires_grad=False)
                for dtype, flat in self._memory.items()
            }

    def current_memory(self, module: nn.Module) -> dict[torch.dtype, Tensor]:
        """The values that the module's parameters have now."""
        memory = {}
        for dtype, size in self._sizes.items():
            values, own = _checked(module._parameters.get(_name(dtype)), dtype, size), self._memory.get(dtype)
            if own is None or own.data_ptr() != values.data_ptr() or not values.is_contiguous():
                own = values.clone(memory_format=torch.contiguous_format)
            memory[dtype] = own
        self._memory = memory
        return memory


def _name(dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')}_weights"


def _checked(parameter: Tensor | None, dtype: torch.dtype, size: int) -> Tensor:
    if parameter is not None and (parameter.dtype != dtype or not parameter.is_cpu):
        raise BackendError(
            f"This model was optimized for {dtype} on the CPU, and then converted to {parameter.dtype} on "
            f"{parameter.device}. Convert the original model, then optimize it."
        )
    values = None if parameter is None else parameter.detach()
    if values is None or values.shape != (size,) or not is_readable(values) or not _fits_its_storage(values):
        raise BackendError("This optimized model's weights were resized or removed. Optimize the original again.")
    return values


def _fits_its_storage(flat: Tensor) -> bool:
    last = int(flat.storage_offset()) + (len(flat) - 1) * flat.stride(0)
    return last * flat.element_size() < flat.untyped_storage().nbytes()

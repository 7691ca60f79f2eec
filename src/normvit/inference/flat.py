"""Stores a fused module's tensors in one flat parameter for each dtype.

A flat parameter has no memory format to change, and one or two parameters are cheap to check for changes at every call.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from normvit.errors import BackendError
from normvit.ops.tensors import is_readable

_CACHE_LINE = 64


@dataclass(frozen=True)
class Location:
    """The position and shape of one tensor inside the flat buffer of its dtype."""

    dtype: torch.dtype
    start: int
    shape: torch.Size

    def view(self, memory: dict[torch.dtype, Tensor]) -> Tensor:
        return memory[self.dtype][self.start : self.start + self.shape.numel()].view(self.shape)


class FlatWeights:
    """Holds the weights that a fused module's C++ kernels read, in one flat buffer for each dtype.

    The steps hold raw addresses, and a parameter's storage can be moved or freed, as by `share_memory_`. So the steps
    read only these buffers, whose storages are never handed out.
    """

    def __init__(self) -> None:
        self._sizes: dict[torch.dtype, int] = {}
        self._memory: dict[torch.dtype, Tensor] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_memory": {}}

    def reserve(self, tensor: Tensor) -> Location:
        """Return a new, cache-aligned location for a tensor."""
        start, count = self._sizes.get(tensor.dtype, 0), tensor.numel()
        self._sizes[tensor.dtype] = start + count + -count % (_CACHE_LINE // tensor.element_size())
        return Location(tensor.dtype, start, tensor.shape)

    def parameters(self, tensors: dict[Location, Tensor]) -> dict[str, nn.Parameter]:
        """Fill the buffers with the tensors, and return parameters that share their memory but not their storage."""
        with torch.inference_mode(False):
            self._memory = {dtype: torch.zeros(size, dtype=dtype, device="cpu") for dtype, size in self._sizes.items()}
            for location, tensor in tensors.items():
                location.view(self._memory).copy_(tensor.detach())
            return {
                _name(dtype): nn.Parameter(torch.from_dlpack(flat), requires_grad=False)
                for dtype, flat in self._memory.items()
            }

    def current_memory(self, module: nn.Module) -> dict[torch.dtype, Tensor]:
        """Return the buffers, after copying in any parameter of the module that no longer shares their memory."""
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
    """Return a flat parameter's values, or raise if it was converted, resized or removed."""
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

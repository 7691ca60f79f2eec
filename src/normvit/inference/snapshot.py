"""Detects changes to a module's parameters, so that whatever was computed from them can be computed again."""

from typing import Any

import torch
from torch import Tensor, nn


class _TrackedParameter(nn.Parameter):
    """A parameter whose version counter also counts writes through `.data`, such as `p.data.mul_(2)`."""

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        descriptor: Any = Tensor.data
        descriptor.__set__(self, value)


class ParameterSnapshot:
    """Remembers a module's own parameters, to tell later if they changed. Writes through NumPy go unseen."""

    def __init__(self, module: nn.Module) -> None:
        for name, parameter in list(module._parameters.items()):
            if parameter is not None and parameter.is_inference():
                # Inference tensors have no version counter.
                with torch.inference_mode(False):
                    module._parameters[name] = _TrackedParameter(parameter.clone(), requires_grad=False)
            elif type(parameter) is nn.Parameter:
                parameter.__class__ = _TrackedParameter
        # While these live, no other tensor can take their ids or addresses.
        self._held = [(p, p.detach()) for p in module._parameters.values() if p is not None]
        self._fingerprints = _fingerprints(module)

    def is_unchanged(self, module: nn.Module) -> bool:
        return self._fingerprints == _fingerprints(module)


def _fingerprints(module: nn.Module) -> list[tuple[object, ...]]:
    """Return each parameter's identity, version, address and layout."""
    return [
        (id(p), None if p.is_inference() else p._version, p.data_ptr(), p.dtype, p.shape, p.stride())
        for p in module._parameters.values()
        if p is not None
    ]

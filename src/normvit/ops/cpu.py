"""Calls the C++ kernels with torch tensors, in the best build for this CPU."""

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from normvit.ops.tensors import require_readable
from normvit_runtime.kernels import instruction_sets, load_best
from normvit_runtime.kernels import load as load_module

__all__ = ["Kernels", "has_wide_vectors", "instruction_sets", "kernels", "load", "trust", "why_missing"]


class _Trust(threading.local):
    """A context in which this thread's kernels skip `require_readable`, because the caller has checked its inputs."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


trust = _Trust()
_TENSORS = frozenset([torch.Tensor, torch.nn.Parameter])


def _export(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return to_dlpack(require_readable(argument))
    return list(map(_export, argument)) if type(argument) is list else argument


class Kernels:
    """The extension's functions, taking tensors and following torch's thread count."""

    def __init__(self, module: ModuleType) -> None:
        self.instruction_set = module.__name__.rpartition("._")[2]
        self.threaded: bool = module.threaded
        self.on_amd: bool = module.on_amd
        self.has_bfloat16_products: bool = module.has_bfloat16_products
        self._module = module

    def __getattr__(self, name: str) -> Callable[..., None]:
        function = getattr(self._module, name)

        def call(*arguments: Any) -> None:
            if trust.depth:
                function(torch.get_num_threads(), *[to_dlpack(x) if type(x) in _TENSORS else x for x in arguments])
            else:
                function(torch.get_num_threads(), *map(_export, arguments))

        setattr(self, name, call)
        return call


def load(instruction_set: str) -> Kernels:
    """Return the kernels of one instruction set."""
    return Kernels(load_module(instruction_set))


_best, why_missing = load_best()
kernels = Kernels(_best) if _best else None


def has_wide_vectors() -> bool:
    """Return whether the build in use is AVX2, AVX-512 or NEON. The portable one is slower than PyTorch's products."""
    return kernels is not None and kernels.instruction_set != "portable"

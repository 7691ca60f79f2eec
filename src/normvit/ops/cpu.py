"""Loads the C++ kernels built for the best instruction set that this CPU has."""

import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from normvit.ops.tensors import require_readable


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
            function(torch.get_num_threads(), *map(_export, arguments))

        setattr(self, name, call)
        return call


def instruction_sets() -> list[str]:
    """The builds that this CPU can run, best first."""
    return importlib.import_module("normvit_runtime._portable").instruction_sets()


def load(instruction_set: str) -> Kernels:
    return Kernels(importlib.import_module(f"normvit_runtime._{instruction_set}"))


def _load_best() -> tuple[Kernels | None, str]:
    try:
        usable = instruction_sets()
        wanted = os.environ.get("NORMVIT_ISA") or usable[0]
        if wanted not in usable:
            return None, f"NORMVIT_ISA is {wanted!r}, but this CPU runs only {', '.join(usable)}"
        return load(wanted), ""
    except ModuleNotFoundError:
        return None, (
            "the C++ extension was not built; install a C++20 compiler (g++ or clang++) and Python's headers, "
            "then reinstall normvit"
        )
    except ImportError as error:
        return None, f"the C++ extension does not load ({error}); reinstall normvit on this machine"


kernels, why_missing = _load_best()


def has_wide_vectors() -> bool:
    """Whether the build in use has AVX2 or more. Without it, PyTorch's own matrix products are the faster."""
    return kernels is not None and kernels.instruction_set != "portable"

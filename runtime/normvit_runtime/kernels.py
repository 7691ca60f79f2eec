"""Finds the C++ extension modules, one for each instruction set, and picks the best that this CPU runs."""

import importlib
import importlib.util
import os
from types import ModuleType

from normvit_runtime.errors import NormvitError


def load(instruction_set: str) -> ModuleType:
    """Import the extension module of one instruction set."""
    return importlib.import_module(f"normvit_runtime._{instruction_set}")


def instruction_sets() -> list[str]:
    """Return the instruction sets that this CPU runs and that were built, best first.

    An old compiler may have left some out. The portable module, which detects the CPU, is part of every build.
    """
    runnable = load("portable").instruction_sets()
    return [name for name in runnable if importlib.util.find_spec(f"normvit_runtime._{name}")]


def require_bfloat16(inference: ModuleType) -> None:
    """Raise unless a build's `inference` module multiplies in bfloat16 on this CPU."""
    if not inference.has_bfloat16:
        raise NormvitError(
            "bf16 needs the avx512 kernels on a CPU with AVX-512 BF16, such as AMD's from Zen 4 on. Use fp32 or int8."
        )


def load_best() -> tuple[ModuleType | None, str]:
    """Return the best module, or the one that NORMVIT_ISA names. If there is none, return None and the reason."""
    try:
        usable = instruction_sets()
        wanted = os.environ.get("NORMVIT_ISA") or usable[0]
        if wanted not in usable:
            return None, f"NORMVIT_ISA is {wanted!r}, but this CPU and this build have only {', '.join(usable)}"
        return load(wanted), ""
    except ModuleNotFoundError:
        return None, (
            "the C++ extension was not built; install a C++20 compiler (g++ or clang++) and Python's headers, "
            "then reinstall normvit"
        )
    except ImportError as error:
        return None, f"the C++ extension does not load ({error}); reinstall normvit on this machine"

"""Launches Triton kernels and divides work among their programs.

No kernel uses atomics, so every run gives the same bits.
Triton passes an integer as 32 bits whenever it fits, and a product of two such can overflow. So every integer argument
of a kernel is declared `tl.int64`.
"""

from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl

from normvit.ops.tensors import require_readable

# Enough programs to fill the largest GPUs. Fixed, so that the order of the sums is the same on every GPU.
_PROGRAMS = 2048


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Launch a kernel on its first argument's device, over a grid of one axis, as the others stop at 65,535."""
    for argument in arguments:
        if isinstance(argument, torch.Tensor) and require_readable(argument).device != arguments[0].device:
            raise ValueError(f"A kernel on {arguments[0].device} was given a tensor on {argument.device}")
    with torch.cuda.device(arguments[0].device) if arguments[0].is_cuda else nullcontext():
        kernel[(programs,)](*arguments, **constants)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def spans(length: int, block: int, others: int, limit: int) -> tuple[int, int]:
    """Return how many pieces to cut a sum of `length` terms into, and their length, when `others` such sums run."""
    wanted = min(ceil_div(_PROGRAMS, others), ceil_div(length, 2 * block), limit)
    span = block * ceil_div(length, block * wanted)
    return ceil_div(length, span), span


@triton.jit
def program() -> tl.tensor:
    """Return this program's index as int64, so that offsets computed from it can pass 2^31."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def program_tile(length: tl.int64, BLOCK: tl.constexpr) -> Any:
    """Return this program's row, and its BLOCK indices along the row, when rows of `length` are cut into tiles."""
    tiles = tl.cdiv(length, BLOCK)
    return program() // tiles, program() % tiles * BLOCK + tl.arange(0, BLOCK)

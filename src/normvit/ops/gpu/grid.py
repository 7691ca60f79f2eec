"""How work is shared among programs. No kernel uses atomics, so every run gives the same bits.

Triton passes an integer as 32 bits whenever it fits, and a product of two such can overflow. So every integer argument
of a kernel is declared `tl.int64`.
"""

from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl

from normvit.ops.tensors import require_readable

# Enough programs to fill the largest cards. Fixed, so that the order of the sums is the same on every card.
_PROGRAMS = 2048


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """On the first argument's device. The grid has one axis, as the others end at 65,535."""
    for argument in arguments:
        if isinstance(argument, torch.Tensor) and require_readable(argument).device != arguments[0].device:
            raise ValueError(f"A kernel on {arguments[0].device} was given a tensor on {argument.device}")
    with torch.cuda.device(arguments[0].device) if arguments[0].is_cuda else nullcontext():
        kernel[(programs,)](*arguments, **constants)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def spans(length: int, block: int, others: int, limit: int) -> tuple[int, int]:
    """Into how many spans to cut a sum over `length`, beside `others` such sums, and each span's length."""
    wanted = min(ceil_div(_PROGRAMS, others), ceil_div(length, 2 * block), limit)
    span = block * ceil_div(length, block * wanted)
    return ceil_div(length, span), span


@triton.jit
def program() -> tl.tensor:
    """In 64 bits, so that every offset made from it can pass 2^31."""
    return tl.program_id(0).to(tl.int64)

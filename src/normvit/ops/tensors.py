"""Checks that a kernel, which sees only an address, sizes and strides, can read a tensor."""

import torch
from torch import Tensor


def is_readable(x: Tensor) -> bool:
    """Return whether x's values are stored, as they are, at its data pointer.

    They are not in a subclass, a batched or wrapped tensor, a sparse, nested or meta one, a lazily negated or
    conjugated view, or the zero tensor without storage that some of autograd's formulas return.
    """
    return (
        type(x) in (Tensor, torch.nn.Parameter)
        and torch._C._has_storage(x)
        and not (x.is_neg() or x.is_conj() or x.is_nested or x._is_zerotensor() or torch._is_functional_tensor(x))
        and x.numel() > 0
        and x.data_ptr() != 0
    )


def materialize(x: Tensor) -> Tensor:
    """Return x with any lazy zeros, negation or conjugation written out to memory."""
    if x._is_zerotensor():
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    return x.resolve_neg().resolve_conj()


def require_readable(x: Tensor) -> Tensor:
    """Return x, or raise if a kernel cannot read it. This guards callers that skip `dispatch.select`."""
    if not is_readable(x):
        raise ValueError("A kernel was given a tensor that is empty, or whose values are not in its own memory")
    return x

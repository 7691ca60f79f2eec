"""Which tensors a kernel may read. It sees only an address, sizes and strides, and many tensors are more than that."""

import torch
from torch import Tensor


def is_readable(x: Tensor) -> bool:
    """Whether x's values lie in its own memory.

    They do not in a subclass, a batched or wrapped tensor, a sparse, nested or meta one, a lazily negated or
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
    """x with any lazy zeros, negation or conjugation written out."""
    if x._is_zerotensor():
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    return x.resolve_neg().resolve_conj()


def require_readable(x: Tensor) -> Tensor:
    """The last check before a kernel, for callers that did not go through `dispatch.select`."""
    if not is_readable(x):
        raise ValueError("A kernel was given a tensor that is empty, or whose values are not in its own memory")
    return x

"""Gradient checkpointing that counts each batch once in BatchNorm's running statistics."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def checkpoint_once(module: nn.Module, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return function(x) under gradient checkpointing. The second pass updates only copies of the module's buffers."""
    if torch.compiler.is_compiling():
        # The compiler takes buffer updates out of the region that it recomputes.
        return checkpoint(function, x, use_reentrant=False)
    return checkpoint(function, x, use_reentrant=False, context_fn=lambda: (nullcontext(), _TemporaryBuffers(module)))


class _TemporaryBuffers:
    """A context in which a module's buffers are replaced by copies. It can be entered more than once."""

    def __init__(self, module: nn.Module) -> None:
        self.buffers = [(owner, *item) for owner in module.modules() for item in owner.named_buffers(recurse=False)]

    def __enter__(self) -> None:
        for owner, name, buffer in self.buffers:
            setattr(owner, name, buffer.clone())

    def __exit__(self, *_: object) -> None:
        for owner, name, buffer in self.buffers:
            setattr(owner, name, buffer)

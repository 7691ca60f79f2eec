"""Runs a model without training it, and measures or restores its batch statistics."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn


def buffer_restorer(model: nn.Module) -> Callable[[], object]:
    """Copy the model's buffers, and return a function that puts those values back."""
    copies = [(buffer, buffer.clone()) for buffer in model.buffers()]
    return lambda: [buffer.copy_(copy) for buffer, copy in copies]


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode without gradients, and afterwards restore each module's own mode."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextlib.contextmanager
def measuring(model: nn.Module, norms: Sequence[Any]) -> Iterator[None]:
    """Reset these BatchNorms, and average their statistics over the batches that the model runs inside the block."""
    momenta = [norm.momentum for norm in norms]
    with evaluating(model):
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        try:
            yield
        finally:
            for norm, momentum in zip(norms, momenta, strict=True):
                norm.momentum = momentum

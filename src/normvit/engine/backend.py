"""Runs a PyTorch model behind the runtime's `Backend` interface."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from normvit.inference import optimize
from normvit.tasks.task import Task

_IMPORTING_PROCESS = os.getpid()


def use_one_thread_if_forked() -> None:
    """Limit a forked process to one thread. OpenMP's threads do not survive a fork, and it would wait for ever."""
    if os.getpid() != _IMPORTING_PROCESS:
        torch.set_num_threads(1)


class TorchBackend:
    """A `Backend` for a task's model, which is on `device` and in eval mode."""

    def __init__(self, task: Task, model: nn.Module, device: torch.device) -> None:
        self.task, self.model, self.device = task, model, device

    @cached_property
    def optimized(self) -> nn.Module:
        """The copy that runs. It is made on first use, unless an int8 copy was put here."""
        return optimize(self.model)

    def __call__(self, images: np.ndarray, **options: float) -> dict[str, np.ndarray]:
        with self._running() as model:
            outputs = self.task.outputs(model, torch.from_numpy(images).to(self.device), **options)
            return {name: value.cpu().numpy() for name, value in outputs.items()}

    def embed(self, inputs: Sequence[Any]) -> np.ndarray:
        """Return the features of prepared images, as float32 in (images, features)."""
        with self._running() as model:
            return self.task.embed(model, inputs, self.device).float().cpu().numpy()

    @contextmanager
    def _running(self) -> Iterator[nn.Module]:
        use_one_thread_if_forked()
        model = self.optimized
        with torch.inference_mode():
            yield model

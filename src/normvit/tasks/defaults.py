"""The base of each task's default settings. --help reads these classes, so their modules never import torch."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from normvit.recipes.settings import Settings
from normvit_runtime.console import say

if TYPE_CHECKING:
    from normvit.tasks.context import RunContext


class Defaults(ABC):
    """The settings that a task's new run gets where the user gives none. All others keep the value in `Settings`."""

    # Values that are the same in every run of the task.
    fixed: ClassVar[dict[str, Any]] = {}
    # The names of those that depend on the data, the starting weights or the machine.
    chosen: ClassVar[frozenset[str]] = frozenset(
        {"model", "pretrained", "head", "img_size", "epochs", "batch_size", "lr", "warmup_epochs", "layer_decay"}
        | {"precision", "micro_batch_size", "workers", "cache_mb"}
    )

    def __init__(self, context: "RunContext") -> None:
        self.context = context
        # Whether `choose` found the objects too small for the usual image size, or for that of an earlier model.
        self.has_measured_size = False

    def model(self) -> str:
        """Return the model to train when --model is not given."""
        return "mvformer_nano"

    def _vertical_flips(self) -> dict[str, Any]:
        """Return the setting that flips images top to bottom too, unless the user turned mirror images off."""
        return {"vflip": 0.5} if self.context.asked.hflip else {}

    @abstractmethod
    def choose(self) -> dict[str, Any]:
        """Return the defaults that depend on the data or machine: at least `img_size`, `batch_size` and `epochs`."""

    @abstractmethod
    def learning_rate(self, settings: Settings) -> float:
        """Return the peak learning rate, given all other settings."""


def explain(topic: str, choice: str, evidence: str) -> None:
    """Print a choice that was made by measuring the training images."""
    say(f"{topic:<8} {choice}: {evidence}")


def clamp(value: float, low: int, high: int) -> int:
    """Round a value, and limit it to low..high. Where the limits cross, `low` wins."""
    return max(min(round(value), high), low)

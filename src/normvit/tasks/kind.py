"""A task's entry in the list of tasks, which needs no torch."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from PIL import Image

from normvit.data.labels.dataset import Split
from normvit.tasks.defaults import Defaults

if TYPE_CHECKING:
    from normvit.tasks.task import Task

DrawLabels = Callable[[Image.Image, Any, Sequence[str]], Image.Image]


@dataclass(frozen=True)
class TaskKind:
    """A task's name, labels and defaults, and where to find its `Task` class."""

    name: str
    # The kind of labels that it learns from.
    labels: type[Split]
    # Its `Task`, or where to import that from, as "module:class".
    task: "type[Task] | str"
    defaults: type[Defaults]
    # What a class's count is a number of: images, objects or pixels.
    unit: str = "images"
    # Draws an image's labels over it, given the class names.
    draw_labels: DrawLabels | None = None
    # Puts an image's labels in words, given the class names.
    name_labels: Callable[[Any, Sequence[str]], str] | None = None
    # What `check` should warn of, given each image's width and height.
    size_warnings: Callable[[Sequence[tuple[int, int]]], list[str]] = lambda _: []

    def implementation(self) -> "type[Task]":
        """Import and return the task's `Task` class."""
        return pkgutil.resolve_name(self.task) if isinstance(self.task, str) else self.task

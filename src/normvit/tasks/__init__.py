"""What differs between kinds of model. A task knows nothing of ranks, devices or files."""

from torch import nn

from normvit.tasks import bodies
from normvit.tasks.card import Card
from normvit.tasks.classification import Classification
from normvit.tasks.detection import Detection
from normvit.tasks.protocol import Objective, Task
from normvit.tasks.segmentation import Segmentation

TASKS: dict[str, type[Task]] = {"classification": Classification, "detection": Detection, "segmentation": Segmentation}


def task_for(card: Card) -> Task:
    return TASKS[card.task](card)


def build_model(card: Card, drop_path: float = 0.0) -> nn.Module:
    """The model that a card describes, with fresh weights."""
    return task_for(card).assemble(bodies.retrofitted(bodies.stock(card, drop_path), card))


__all__ = ["TASKS", "Card", "Objective", "Task", "build_model", "task_for"]

"""What differs between kinds of model. A task knows nothing of ranks, devices or files."""

from normvit.tasks.card import Card
from normvit.tasks.classification import Classification
from normvit.tasks.protocol import Objective, Task

TASKS: dict[str, type[Task]] = {"classification": Classification}


def task_for(card: Card) -> Task:
    return TASKS[card.task](card)


__all__ = ["TASKS", "Card", "Objective", "Task", "task_for"]

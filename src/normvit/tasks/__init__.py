"""What differs between kinds of model. A task is one package here and a line in TASKS. Listing them needs no torch."""

from typing import TYPE_CHECKING

from normvit.data.labels.dataset import DataSet
from normvit.tasks import classification, detection, multilabel, pretraining, segmentation
from normvit.tasks.kind import TaskKind
from normvit_runtime.errors import NormvitError, suggestion

if TYPE_CHECKING:
    from normvit.tasks.task import Task
    from normvit_runtime.card import Card

# Where several read the same labels, the first is taken unless --task names another.
TASKS: list[TaskKind] = [classification.KIND, multilabel.KIND, detection.KIND, segmentation.KIND, pretraining.KIND]


def kind_named(name: str) -> TaskKind:
    kinds = {kind.name: kind for kind in TASKS}
    if name not in kinds:
        raise NormvitError(f"There is no task {name!r}.{suggestion(name, kinds)} This normvit has {', '.join(kinds)}.")
    return kinds[name]


def kind_for(dataset: DataSet, name: str | None = None) -> TaskKind:
    """The named task, or else the one that the data's labels are for."""
    if name is not None:
        return kind_named(name)
    for kind in TASKS:
        if kind.labels is dataset.labels:
            return kind
    raise NormvitError(f"{dataset.name} holds {dataset.labels.kind}, which no task learns.")


def task_for(card: "Card") -> "Task":
    return kind_named(card.task).implementation()(card)


__all__ = ["TASKS", "TaskKind", "kind_for", "kind_named", "task_for"]

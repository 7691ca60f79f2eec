"""The tasks, such as classification and detection. A new one is a package here and an entry in TASKS."""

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
    """Return the task of this name, or raise with the names that exist."""
    kinds = {kind.name: kind for kind in TASKS}
    if name not in kinds:
        raise NormvitError(f"There is no task {name!r}.{suggestion(name, kinds)} This normvit has {', '.join(kinds)}.")
    return kinds[name]


def kind_for(dataset: DataSet, name: str | None = None) -> TaskKind:
    """Return the named task, or else the first that learns from the data set's kind of labels."""
    if name is not None:
        return kind_named(name)
    for kind in TASKS:
        if kind.labels is dataset.labels:
            return kind
    raise NormvitError(f"{dataset.name} holds {dataset.labels.kind}, which no task learns.")


def task_for(card: "Card") -> "Task":
    """Return the `Task` that builds, trains and scores a model, given its card (task, classes, preprocessing)."""
    return kind_named(card.task).implementation()(card)


__all__ = ["TASKS", "TaskKind", "kind_for", "kind_named", "task_for"]

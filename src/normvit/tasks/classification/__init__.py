"""Classification: each image has exactly one class."""

from normvit.data.labels.dataset import Split
from normvit.tasks.classification.defaults import ClassificationDefaults
from normvit.tasks.classification.shapes import crop_warnings
from normvit.tasks.kind import TaskKind

KIND = TaskKind(
    "classification",
    Split,
    f"{__name__}.task:Classification",
    ClassificationDefaults,
    name_labels=lambda label, classes: classes[label],
    size_warnings=crop_warnings,
)

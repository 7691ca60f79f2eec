"""Detection: a box, and optionally a mask, for each object."""

from normvit.data.labels.objects import ObjectSplit
from normvit.tasks.detection.defaults import DetectionDefaults
from normvit.tasks.detection.drawing import draw_labels
from normvit.tasks.kind import TaskKind

KIND = TaskKind("detection", ObjectSplit, f"{__name__}.task:Detection", DetectionDefaults, "objects", draw_labels)

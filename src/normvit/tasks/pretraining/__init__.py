"""Learning a teacher's tokens from images that have no labels."""

from normvit.tasks.kind import TaskKind
from normvit.tasks.pretraining.defaults import PretrainingDefaults
from normvit.tasks.pretraining.unlabelled import Unlabelled

KIND = TaskKind("pretraining", Unlabelled, f"{__name__}.task:Pretraining", PretrainingDefaults)

"""Multi-label classification: each image has any number of labels."""

from collections.abc import Sequence

import numpy as np

from normvit.data.labels.tags import TagSplit
from normvit.tasks.kind import TaskKind
from normvit.tasks.multilabel.defaults import MultilabelDefaults


def name_labels(truth: np.ndarray, classes: Sequence[str]) -> str:
    return ", ".join(classes[index] for index in np.flatnonzero(truth).tolist()) or "no label"


KIND = TaskKind("multilabel", TagSplit, f"{__name__}.task:Multilabel", MultilabelDefaults, name_labels=name_labels)

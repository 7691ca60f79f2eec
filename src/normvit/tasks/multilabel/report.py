"""A multi-label model's part of the report: precision-recall curves, and its most confident mistakes."""

from collections.abc import Sequence

import numpy as np

from normvit.plots.precision_recall import precision_recall
from normvit.plots.sections import Example, Gallery, Section
from normvit.tasks import ranking
from normvit.tasks.multilabel.metrics import stacked
from normvit.tasks.task import ScoredImages
from normvit_runtime.console import some_of

_MISTAKES, _THUMBNAIL = 24, 164


def sections(scored: ScoredImages, classes: Sequence[str], thresholds: np.ndarray) -> list[Section]:
    indices, (truth, scores) = list(scored.outcomes), stacked(list(scored.outcomes.values()))
    chosen = scores >= thresholds
    curves = map(ranking.curve, classes, truth.T, scores.T, chosen.T)
    wrong = np.flatnonzero((truth != chosen).any(1))
    errors = ((truth != chosen) * np.abs(scores - thresholds)).sum(1)

    def names(marked: np.ndarray) -> str:
        return some_of([classes[index] for index in np.flatnonzero(marked).tolist()], 4) or "nothing"

    examples = [
        Example.of(
            scored.images.read(indices[row], _THUMBNAIL)[0],
            _THUMBNAIL,
            scored.images.files[indices[row]],
            f"missed {names(truth[row] & ~chosen[row])}",
            f"wrongly added {names(chosen[row] & ~truth[row])}",
        )
        for row in wrong[np.argsort(-errors[wrong], kind="stable")[:_MISTAKES]].tolist()
    ]
    note = f"{len(examples)} of {len(wrong):,}. Wrong labels tend to show up here." if examples else "There are none."
    return [
        *precision_recall(curves, "AP", "The dot is the label's threshold."),
        Section("The most confident mistakes", [note, Gallery(examples, _THUMBNAIL)]),
    ]

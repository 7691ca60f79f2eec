"""A multi-label model's part of the report: precision-recall curves, and its most confident mistakes."""

from collections.abc import Sequence

import numpy as np

from normvit.plots.precision_recall import precision_recall
from normvit.plots.sections import Section
from normvit.tasks import ranking
from normvit.tasks.multilabel.metrics import stacked
from normvit.tasks.scenes import worst_mistakes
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

    missed, added = truth & ~chosen, chosen & ~truth
    captions = {
        indices[row]: (f"missed {names(missed[row])}", f"wrongly added {names(added[row])}")
        for row in wrong[np.argsort(-errors[wrong], kind="stable")[:_MISTAKES]].tolist()
    }
    trade_offs = precision_recall(curves, "AP", "The dot is the label's threshold.")
    return [*trade_offs, worst_mistakes(scored, captions, len(wrong), _THUMBNAIL)]

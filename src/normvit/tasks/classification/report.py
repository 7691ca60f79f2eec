"""A classifier's part of the report: what it confuses, and its most confident mistakes."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array

from normvit.plots.confusion import confusion
from normvit.plots.precision_recall import precision_recall
from normvit.plots.sections import Section
from normvit.tasks import ranking
from normvit.tasks.classification.metrics import class_scores
from normvit.tasks.scenes import worst_mistakes
from normvit.tasks.task import ScoredImages

_MISTAKES, _THUMBNAIL = 28, 136


def sections(scored: ScoredImages, classes: Sequence[str]) -> list[Section]:
    """Return the confusion matrix, the precision-recall curves and the gallery of mistakes."""
    outcomes = list(scored.outcomes.values())
    cells = [outcome.label for outcome in outcomes], [outcome.predicted for outcome in outcomes]
    matrix = coo_array((np.ones(len(outcomes), int), cells), (len(classes), len(classes)))
    labels, predicted = np.array(cells)
    curves = (
        ranking.curve(classes[index], labels == index, scores, predicted == index)
        for index, scores in enumerate(class_scores(outcomes, len(classes)))
    )
    trade_offs = precision_recall(curves, "AP", "The dot is the result of answering the likeliest class.")
    wrong = [(index, outcome) for index, outcome in scored.outcomes.items() if outcome.label != outcome.predicted]
    captions = {
        index: (f"{classes[outcome.predicted]} {outcome.score:.2f}", f"labelled {classes[outcome.label]}")
        for index, outcome in sorted(wrong, key=lambda item: -item[1].score)[:_MISTAKES]
    }
    return [confusion(matrix, classes, "images"), *trade_offs, worst_mistakes(scored, captions, len(wrong), _THUMBNAIL)]

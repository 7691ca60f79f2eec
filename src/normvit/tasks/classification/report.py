"""A classifier's part of the report: what it confuses, and its most confident mistakes."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array

from normvit.plots.confusion import confusion
from normvit.plots.precision_recall import precision_recall
from normvit.plots.sections import Example, Gallery, Section
from normvit.tasks import ranking
from normvit.tasks.classification.metrics import class_scores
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
    trade_offs = precision_recall(
        curves, "AP", "The dot is where the model stands when it answers its likeliest class."
    )
    return [confusion(matrix, classes, "images"), *trade_offs, _mistakes(scored, classes)]


def _mistakes(scored: ScoredImages, classes: Sequence[str]) -> Section:
    wrong = [(index, outcome) for index, outcome in scored.outcomes.items() if outcome.label != outcome.predicted]
    examples = [
        Example.of(
            scored.images.read(index, _THUMBNAIL)[0],
            _THUMBNAIL,
            scored.images.files[index],
            f"{classes[outcome.predicted]} {outcome.score:.2f}",
            f"labelled {classes[outcome.label]}",
        )
        for index, outcome in sorted(wrong, key=lambda item: -item[1].score)[:_MISTAKES]
    ]
    note = f"{len(examples)} of {len(wrong):,}. Wrong labels tend to show up here." if wrong else "There are none."
    return Section("The most confident mistakes", [note, Gallery(examples, _THUMBNAIL)])

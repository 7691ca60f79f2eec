"""The report's precision-recall plots."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from normvit.plots.sections import Picture, Section
from normvit.plots.style import OURS, THEIRS, literal
from normvit_runtime.console import some_of
from normvit_runtime.drawing.overlays import shortened

_TITLE = "Precision against recall"
_COLUMNS, _MOST_PANELS = 6, 96


class Curve(NamedTuple):
    """One class's precision-recall curve."""

    name: str
    # What the classes are ranked by, such as average precision.
    score: float
    # Recall rises. Each precision applies from the previous recall up to its own.
    recall: np.ndarray
    precision: np.ndarray
    # The recall and precision at the model's threshold, or None if it never predicts this class.
    point: tuple[float, float] | None
    # The threshold, to write beside the point.
    threshold: float | None = None


def precision_recall(curves: Iterable[Curve | None], score: str, note: str) -> list[Section]:
    """Return a section with each class's curve, skipping any None. `score` is the metric's name in the titles."""
    ranked = sorted((curve for curve in curves if curve is not None), key=lambda curve: curve.score)
    if not ranked:
        return []
    order = (
        f"The weakest {_MOST_PANELS} of {len(ranked):,} classes." if len(ranked) > _MOST_PANELS else "Weakest first."
    )
    picture = Picture.of_figure(_panels(ranked[:_MOST_PANELS], score), "precision against recall", dpi=100)
    return [Section(_TITLE, [f"{order} {note}", picture])]


def points(matrix: np.ndarray, classes: Sequence[str]) -> list[Section]:
    """Return a report section that plots each class's precision and recall. The matrix has true classes in rows."""
    hits, truths, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    if not truths.any():
        return []
    figure = Figure((6.5, 5.5), layout="constrained")
    axes = figure.subplots()
    for index in np.flatnonzero(hits).tolist():
        at = hits[index] / truths[index], hits[index] / predicted[index]
        axes.plot(*at, "o", color=OURS)
        axes.annotate(literal(shortened(classes[index], 22)), at, (5, 3), textcoords="offset points", fontsize=9)
    axes.set(xlabel="recall", ylabel="precision", xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    # Classes that were never found are listed in the text, as their labels would overlap at the origin.
    unfound = [classes[index] for index in np.flatnonzero((truths > 0) & (hits == 0)).tolist()]
    note = "Counted over each class's pixels." + f" Never found, and so not drawn: {some_of(unfound, 20)}." * bool(
        unfound
    )
    return [Section(_TITLE, [note, Picture.of_figure(figure, "precision against recall", dpi=100)])]


def _panels(curves: Sequence[Curve], score: str) -> Figure:
    columns, rows = min(len(curves), _COLUMNS), math.ceil(len(curves) / _COLUMNS)
    width, height = 1.75 * columns + 0.6, 2 * rows + 0.4
    figure = Figure((width, height))
    # Fixed margins, as a layout engine takes many seconds over a hundred panels.
    figure.subplots_adjust(0.6 / width, 0.5 / height, 1 - 0.1 / width, 1 - 0.45 / height, wspace=0.2, hspace=0.55)
    for index, curve in enumerate(curves):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.step(curve.recall, curve.precision, where="pre", color=OURS, linewidth=1.3)
        if curve.point is not None:
            axes.plot(*curve.point, "o", color=THEIRS, markersize=5)
        if curve.point is not None and curve.threshold is not None:
            # Towards the middle of the panel, so that the text stays inside it.
            x, y = (6 if value < 0.3 else -6 for value in curve.point)
            align: Any = {"ha": "left" if x > 0 else "right", "va": "bottom" if y > 0 else "top"}
            text = f"{curve.threshold:.2f}"
            axes.annotate(text, curve.point, (x, y), textcoords="offset points", color=THEIRS, fontsize=8, **align)
        axes.set_title(f"{literal(shortened(curve.name, 22))}\n{score} {curve.score:.2f}", fontsize=9)
        axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        axes.tick_params(labelsize=8, labelleft=index % columns == 0)
        axes.set_ylabel("precision" * (index % columns == 0), fontsize=9)
        axes.set_xlabel("recall" * (index + columns >= len(curves)), fontsize=9)
    return figure

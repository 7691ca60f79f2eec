"""The report's confusion matrix: a table for a few classes, or else a picture and the most confused pairs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.sparse import coo_array

from normvit.plots.sections import Matrix, Picture, Section, Table

_TITLE = "Confusion matrix"
_MOST_IN_A_TABLE, _MOST_CELLS_A_SIDE, _PAIRS = 25, 250, 30


def confusion(matrix: coo_array, classes: Sequence[str], unit: str) -> Section:
    """Return the report section for a matrix with true classes in rows and predicted ones in columns."""
    matrix.sum_duplicates()
    totals = np.maximum(matrix.sum(1), 1)
    if len(classes) <= _MOST_IN_A_TABLE:
        cells = [
            [_cell(count, count / total, unit) for count in counts]
            for counts, total in zip(matrix.toarray().tolist(), totals.tolist(), strict=True)
        ]
        return Section(_TITLE, [Matrix(classes, cells)])
    wrong = np.flatnonzero(matrix.row != matrix.col)
    worst = wrong[np.argsort(-matrix.data[wrong], kind="stable")[:_PAIRS]]
    pairs = [
        (classes[true], classes[predicted], f"{count:,}", f"{count / totals[true]:.0%}")
        for true, predicted, count in zip(matrix.row[worst], matrix.col[worst], matrix.data[worst], strict=True)
    ]
    table = Table(["true", "predicted", unit, "of the class"], pairs)
    picture = Picture.of_figure(_picture(matrix), "confusion matrix", dpi=100)
    return Section(_TITLE, [picture, "The most frequent confusions:", table])


def _cell(count: int, share: float, unit: str) -> tuple[str, float]:
    return "" if not count else f"{share:.0%}" if unit == "pixels" else f"{count:,}", share


def _picture(matrix: coo_array) -> Figure:
    """Plot the matrix. With very many classes, neighbouring ones are merged so that cells stay visible."""
    classes = matrix.shape[0]
    block = -(-classes // _MOST_CELLS_A_SIDE)
    side = -(-classes // block)
    counts = coo_array((matrix.data, (matrix.row // block, matrix.col // block)), (side, side)).toarray()
    figure = Figure((8, 7), layout="constrained")
    axes = figure.subplots()
    shares, end = counts / np.maximum(counts.sum(1, keepdims=True), 1), side * block
    drawn = axes.imshow(shares, "Blues", PowerNorm(0.5, 0, 1), interpolation="nearest", extent=(0, end, end, 0))
    axes.set(xlabel="predicted class, by index", ylabel="true class, by index")
    figure.colorbar(drawn, label="share of the row" + f", {block} classes a cell" * (block > 1), shrink=0.8)
    return figure

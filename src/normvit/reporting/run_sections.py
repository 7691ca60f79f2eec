"""The report sections that are the same for every task."""

from torch import nn

from normvit.plots import alphas, curves
from normvit.plots.sections import Picture, Section, Table
from normvit.runs import comparison
from normvit.runs.folder import RunFolder
from normvit.runs.scores import Scores
from normvit.saliency.norm_views import mean_alphas
from normvit_runtime.card import Card


def models(run: RunFolder | None) -> list[Section]:
    if run is None or not (summaries := run.read_config().models):
        return []
    (header, *rows), verdict = comparison.rows(run.path, summaries), comparison.verdict(summaries)
    return [Section("The teacher and the best model", [*filter(None, [verdict]), Table(header, rows)])]


def learning_curves(run: RunFolder | None, metric: str) -> list[Section]:
    if run is None or not (history := run.read_metrics()):
        return []
    figure = curves.compare({"run": [history]}, metric, "")
    return [Section("Learning curves", [Picture.of_figure(figure, "loss and score by epoch")])]


def classes(scores: Scores | None) -> list[Section]:
    if scores is None or not scores.per_class:
        return []
    columns = scores.class_columns
    ranked = sorted(scores.per_class.items(), key=lambda item: 2 if (x := item[1][columns[1]]) is None else x)
    rows = [(name, *(_figure(row[key]) for key in columns)) for name, row in ranked]
    return [Section("Classes, weakest first", [Table(["class", *columns], rows)])]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}" if isinstance(value, float) else f"{value:,}"


def norm_views(model: nn.Module) -> list[Section]:
    if not (means := mean_alphas(model)):
        return []
    return [Section("Mean alphas of MVN", [Picture.of_figure(alphas.draw(means), "mean alphas by block")])]


def settings(run: RunFolder | None, card: Card) -> list[Section]:
    values = card.preprocessing.model_dump()
    if run is not None:
        config = run.read_config()
        values = {"data": config.data, "recipe": config.recipe, "normvit_version": config.normvit_version}
        values |= config.settings.model_dump()
    rows = [(name, value) for name, value in values.items() if value not in (None, {}, [])]
    return [Section("Settings", [Table(["setting", "value"], rows)])]

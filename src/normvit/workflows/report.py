"""Writes one HTML page about a run."""

import os
from pathlib import Path
from typing import Any

from normvit import atomic
from normvit.console import say, warn
from normvit.data.layouts import open_dataset
from normvit.engine.world import World
from normvit.errors import NormvitError
from normvit.planning import splits
from normvit.plots import alphas, curves, page
from normvit.plots.page import Html, tag
from normvit.plots.style import png
from normvit.runs import saved_model
from normvit.runs.folder import RunFolder
from normvit.saliency.norm_views import mean_alphas
from normvit.workflows import report_examples
from normvit.workflows.evaluate import score_split
from normvit.workflows.predict import Predictor, is_exported, load

Location = str | os.PathLike[str]


def report(run: Location, out: Location | None = None, *, data: Location | None = None, device: str = "auto") -> str:
    """Score the best model on the validation images of `data`, by default the run's own. Gives the page's path.

    Where the run's data is gone, the page has what the run folder knows.
    """
    if is_exported(run):
        raise NormvitError(f"{run} has no history to report. Give the run folder that it came from.")
    folder, model = RunFolder(run), load(run, device=device)
    whole, card = folder.whole(), model.task.card
    path = _target(Path(out).expanduser() if out is not None else (whole or folder).path)
    try:
        dataset = open_dataset(folder.data() if data is None else data, card.ignore_index)
        images, split = splits.for_evaluation(dataset, card, None)
    except NormvitError as error:
        if data is not None:
            raise
        warn(f"the report has no confusion matrix or examples. {error}")
        best = whole.best if whole else folder.path
        scores = saved_model.read_scores(best) if (best / saved_model.WEIGHTS).exists() else {}
        origin, examples = "validation images, as scored in training. The data was not found", []
    else:
        say(f"scoring {len(images):,} images")
        scored = score_split(model, images, World(model.device), None, None, False)
        scores, origin = scored.summary, f"images of {dataset.root.resolve().name} ({split})"
        examples = report_examples.sections(model, images, scored)
    parts = [*_headline(model, scores, origin), *_curves(whole, model), *examples, *_per_class(scores)]
    parts += [*_alphas(model), *_settings(whole, model)]
    atomic.write_bytes(path, page.document((whole or folder).path.resolve().name, parts).encode())
    return str(path)


def _target(path: Path) -> Path:
    path = path / "report.html" if path.is_dir() or not path.suffix else path
    if path.is_file() and path.stat().st_size:
        with path.open(errors="replace") as file:
            if page.GENERATOR not in file.read(1024):
                raise NormvitError(f"{path} is not a report of ours, and is left alone. Give --out a new name.")
    return path


def _headline(model: Predictor, scores: dict[str, Any], origin: str) -> list[Html]:
    card, parameters = model.task.card, sum(p.numel() for p in model.model.parameters())
    name = " + ".join([card.architecture, *["MVN"] * bool(card.mvn), *["BiNorm"] * card.binorm])
    about = f"{name}{f' with {card.head}' if card.head else ''}, {parameters / 1e6:.1f} M parameters, "
    about += f"{card.preprocessing.size} px, {len(card.classes):,} classes."
    if not scores:
        return [tag("p", about)]
    skipped = f" {scores['skipped']:,} more could not be read." if scores["skipped"] else ""
    figures = [tag("div", tag("b", f"{x:.1%}"), key) for key, x in scores.items() if isinstance(x, float)]
    return [tag("p", f"{about} On {scores['count']:,} {origin}.{skipped}"), tag("div", *figures, class_="figures")]


def _curves(run: RunFolder | None, model: Predictor) -> list[Html]:
    if run is None or not (history := run.read_metrics()):
        return []
    figure = curves.compare({"run": [history]}, model.task.metric, "")
    return [tag("h2", "Learning curves"), page.image(png(figure), "png", "loss and score by epoch")]


def _per_class(scores: dict[str, Any]) -> list[Html]:
    if not scores:
        return []
    columns = list(next(iter(scores["per_class"].values())))
    ranked = sorted(scores["per_class"].items(), key=lambda item: 2 if (x := item[1][columns[1]]) is None else x)
    rows = [(name, *(_figure(row[key]) for key in columns)) for name, row in ranked]
    return [tag("h2", "Classes, weakest first"), page.table(["class", *columns], rows)]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}" if isinstance(value, float) else f"{value:,}"


def _alphas(model: Predictor) -> list[Html]:
    if not (means := mean_alphas(model.model)):
        return []
    return [tag("h2", "Mean alphas of MVN"), page.image(png(alphas.draw(means)), "png", "mean alphas by block")]


def _settings(run: RunFolder | None, model: Predictor) -> list[Html]:
    config = run.read_config() if run else {"settings": model.task.card.preprocessing.model_dump()}
    values = {key: config.get(key) for key in ("data", "recipe", "normvit_version")} | config["settings"]
    rows = [(name, value) for name, value in values.items() if value not in (None, {}, [])]
    return [tag("h2", "Settings"), page.table(["setting", "value"], rows)]

"""Prints a command's results to stdout. In a distributed job, only the first rank prints."""

import json
from pathlib import Path
from typing import Any

from normvit_runtime.console import is_first_rank, printable, table


def show(text: str) -> None:
    if is_first_rank():
        print(text)


def show_json(value: Any) -> None:
    show(json.dumps(value))


def show_run(result: dict[str, Any], is_dry: bool, as_json: bool) -> None:
    """Print the result of `train` or `pretrain`: the settings of a dry run, or else the best model's scores."""
    if is_dry or as_json:
        return show(json.dumps(result, indent=2 if is_dry else None))
    for name, scores in (("validation", result), ("test", result.get("test"))):
        if scores:
            figures = "  ".join(f"{key} {value:.4f}" for key, value in scores.items() if isinstance(value, float))
            show(f"{figures}  on {scores['count']:,} {name} image{'s' * (scores['count'] != 1)}")


def show_models(result: dict[str, Any]) -> None:
    """Print the table that compares a run's teacher with its best model."""
    from normvit.runs import comparison

    models = {name: comparison.ModelSummary(**values) for name, values in result["models"].items()}
    rows = comparison.rows(Path(result["run"]), models)
    lines = table(rows, left=len(rows[0]))
    show("\n" + "\n".join(filter(None, [comparison.verdict(models), lines])))


def show_scores(scores: dict[str, Any]) -> None:
    """Print the result of `evaluate` as tables of overall and per-class metrics."""
    figures = {key: value for key, value in scores.items() if isinstance(value, float)}
    skipped = f", {scores['skipped']:,} unreadable and left out" if scores["skipped"] else ""
    show(f"{scores['count']:,} images ({scores['split']}){skipped}")
    show(table([(key, _figure(value)) for key, value in figures.items()]))
    columns = list(next(iter(scores["per_class"].values()), ()))
    rows = [(name, *(_figure(row[key]) for key in columns)) for name, row in scores["per_class"].items()]
    if rows:
        show("\n" + table([("class", *columns), *rows]))


def show_label(result: dict[str, Any]) -> None:
    """Print an image's path, predicted class and score on one line."""
    summary = "unreadable" if "error" in result else f"{result['label']}  {result['score']:.3f}"
    show(printable(f"{result['path']}  {summary}").replace("\n", "\\n"))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else f"{value:,}"

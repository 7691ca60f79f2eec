"""Prints results. Under a launcher, only the first rank does."""

import json
import os
from collections import Counter
from typing import Any

from normvit.console import printable, some_of, table


def show(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(text)


def show_json(value: Any) -> None:
    show(json.dumps(value))


def show_scores(scores: dict[str, Any]) -> None:
    figures = {key: value for key, value in scores.items() if isinstance(value, float)}
    skipped = f", {scores['skipped']:,} unreadable and left out" if scores["skipped"] else ""
    show(f"{scores['count']:,} images ({scores['split']}){skipped}")
    show(table([(key, _figure(value)) for key, value in figures.items()]))
    columns = list(next(iter(scores["per_class"].values())))
    rows = [(name, *(_figure(row[key]) for key in columns)) for name, row in scores["per_class"].items()]
    show("\n" + table([("class", *columns), *rows]))


def show_prediction(result: dict[str, Any]) -> None:
    if "objects" in result:
        counts = Counter(entry["label"] for entry in result["objects"])
        found = ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "no objects"
    elif "mask" in result:
        found = some_of([f"{label} {share:.0%}" for label, share in result["classes"].items()], 4)
    else:
        found = "unreadable" if "error" in result else f"{result['label']}  {result['score']:.3f}"
    show(printable(f"{result['path']}  {found}").replace("\n", "\\n"))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else f"{value:,}"

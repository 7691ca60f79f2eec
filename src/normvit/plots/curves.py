"""Plots learning curves."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from normvit.plots.style import literal

History = list[dict[str, Any]]


def compare(groups: dict[str, list[History]], metric: str, title: str) -> Figure:
    """Plot training loss and validation score: a line for each group's mean, in a band from its lowest to highest."""
    figure = Figure((11, 4), layout="constrained")
    figure.suptitle(literal(title))
    for axes, key, label in zip(
        figure.subplots(1, 2), ("loss", metric), ("training loss", f"validation {metric}"), strict=True
    ):
        for index, (name, histories) in enumerate(groups.items()):
            if histories:
                # Runs that stopped early differ in length.
                length = min(map(len, histories))
                values = np.array([[row[key] for row in history[:length]] for history in histories], float)
                epochs = [row["epoch"] for row in histories[0][:length]]
                axes.plot(epochs, values.mean(0), ".-", color=f"C{index}", label=literal(name))
                axes.fill_between(epochs, values.min(0), values.max(0), color=f"C{index}", alpha=0.15, linewidth=0)
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(groups) > 1 and any(groups.values()):
        note = "mean of the seeds,\nshaded from lowest\nto highest"
        figure.legend(
            handles=figure.axes[0].lines, loc="outside right center", fontsize=9, title=note, title_fontsize=8
        )
    return figure


def study(results: dict[str, Any]) -> Figure:
    """Plot the curves of each variant in a study's results, without the runs that diverged."""
    runs = [run for run in results["runs"] if run["score"] is not None]
    names = [row["variant"] for row in results["rows"]]
    groups = {name: [run["curve"] for run in runs if run["variant"] == name] for name in names}
    return compare(groups, results["metric"], results["title"])

"""The benchmark's results: bars for each case, lines for the resolution sweep."""

from typing import Any

from matplotlib.figure import Figure

from normvit.plots.style import NEUTRAL, OURS, THEIRS


def draw(rows: list[dict[str, Any]], title: str) -> Figure:
    cases: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        cases.setdefault(row["case"], []).append(row)
    lines = max(1, -(-len(cases) // 2))
    figure = Figure((13, 2.6 * lines + 0.4), layout="constrained")
    figure.suptitle(title)
    for index, (case, members) in enumerate(cases.items()):
        axes = figure.add_subplot(lines, 2, index + 1)
        axes.set_title(case, fontsize=10, loc="right")
        names = [row["name"] for row in members]
        if members[0]["side"] is None:
            bars = axes.barh(names, [row["value"] for row in members], color=[_colour(name) for name in names])
            axes.bar_label(bars, fmt="%.4g", padding=3, fontsize=8)
            axes.invert_yaxis()
            axes.margins(x=0.12)
            axes.set_xlabel(members[0]["unit"])
            continue
        for name in dict.fromkeys(names):
            points = [(row["side"], row["value"] / row["side"] ** 2 * 1e6) for row in members if row["name"] == name]
            axes.plot(*zip(*points, strict=True), "o-", color=_colour(name), label=name)
        axes.set(xlabel="image side, px", ylabel=f"{members[0]['unit']} a megapixel", ylim=(0, 1.1 * axes.dataLim.ymax))
        axes.legend(fontsize=8)
    return figure


def _colour(name: str) -> str:
    if name.startswith(("products", "floor", "decoding", "resizing", "the model")) or name.endswith("reference"):
        return NEUTRAL
    return OURS if name.startswith(("mvformer", "vibid", "MVN", "DINOv2")) else THEIRS

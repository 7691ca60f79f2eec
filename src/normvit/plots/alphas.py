"""Plots MVN's mean alphas, block by block, as in MVFormer's Figure 3."""

from matplotlib.figure import Figure

from normvit.plots.style import literal

_MOST_NAMED = 40


def draw(alphas: dict[str, list[float]]) -> Figure:
    figure = Figure((11, 3.6), layout="constrained")
    axes = figure.subplots()
    for view, values in zip(("BN", "LN", "IN"), zip(*alphas.values(), strict=True), strict=True):
        axes.plot(values, "o-", markersize=4, label=view)
    names = [literal(name.replace("stages.", "").replace("blocks.", "")) for name in alphas]
    step = -(-len(names) // _MOST_NAMED)
    axes.set_xticks(range(0, len(names), step), names[::step], rotation=90 if max(map(len, names)) > 4 else 0)
    axes.set(xlabel="block", ylabel="mean alpha")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend(ncols=3)
    return figure

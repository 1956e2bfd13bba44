"""The selection study's figure: a row for each list, and a panel for each part of its gap."""

import selection_plan as plan
from matplotlib import pyplot
from matplotlib.lines import Line2D

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREY = "0.55"
RANGE = "#f6dcc8"
PANELS = {
    "recall: total": "Recall gap",
    "setting: composition": "Its composition",
    "recall: selection": "Its selection",
}
LEGEND = {
    "average of the captioners, 95% interval": {"color": BLUE, "marker": "o"},
    "too thin to test": {"color": GREY, "marker": "o"},
    "one captioner": {"color": "0.2", "marker": "|", "linestyle": ""},
    "range over covariates": {"color": RANGE, "linewidth": 9},
    "prevalence": {"color": ORANGE, "marker": "s"},
}


def _interval(ax, row, y, colour, marker="o"):
    ax.plot([100 * row["conf_low"], 100 * row["conf_high"]], [y, y], color=colour)
    ax.plot(100 * row["estimate"], y, marker=marker, markersize=5, color=colour)


def draw(path, tables, source):
    estimates = tables["estimates"].set_index(["list", "term", "captioner"]).sort_index()
    ranges = tables["verdicts"].set_index(["list", "captioner"])
    design = tables["design"]
    figure, axes = pyplot.subplots(1, 4, figsize=(12, 5.8), sharey=True, layout="constrained")
    for y, entry in enumerate(design.itertuples()):
        colour = BLUE if entry.tested else GREY
        ends = 100 * ranges.loc[(entry.list, plan.AVERAGE), ["selection_min", "selection_max"]]
        axes[2].barh(y, ends.max() - ends.min(), 0.4, ends.min(), color=RANGE)
        for ax, term in zip(axes, PANELS, strict=False):
            rows = estimates.loc[entry.list, term]
            _interval(ax, rows.loc[plan.AVERAGE], y, colour)
            single = 100 * rows["estimate"].drop(plan.AVERAGE)
            ax.plot(single, [y + 0.3] * len(single), "|", color="0.2", markersize=5)
        overall = estimates.xs(plan.AVERAGE, level="captioner").loc[entry.list]
        _interval(axes[3], overall.loc["accuracy: prevalence"], y - 0.12, ORANGE, "s")
        _interval(axes[3], overall.loc["accuracy: selection"], y + 0.12, colour)
    titles = [*PANELS.values(), "Prevalence and selection"]
    units = [*["per 100 images with the class"] * len(PANELS), "per 100 images of any kind"]
    for ax, title, unit in zip(axes, titles, units, strict=True):
        ax.axvline(0, color="0.2", linewidth=0.8, zorder=1)
        ax.set_title(title, fontsize=11)
        ax.set_xlabel(unit)
        ax.spines[["top", "right"]].set_visible(False)
    limits = [ax.get_xlim() for ax in axes[:-1]]
    for ax in axes[:-1]:
        ax.set_xlim(min(low for low, _ in limits), max(high for _, high in limits))
    labels = design["list"] + ": " + design["focal"] + " - " + design["reference"]
    axes[0].set_yticks(range(len(design)), labels)
    axes[0].invert_yaxis()
    handles = [Line2D([], [], label=label, **style) for label, style in LEGEND.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.suptitle(
        f"The hypothesis predicts recall gaps, composition and selection left of zero\n{source}",
        fontsize=11,
    )
    figure.savefig(path, dpi=100)
    pyplot.close(figure)

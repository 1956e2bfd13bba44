"""Plots of a comparison of repairs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from gapdecomp.repairs.methods import CLASS_LABELS
from gapdecomp.repairs.scoring import ACCURACY, FALSE_ALARM_GAP, RECALL_GAP, WORST_CELL
from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWN = {
    WORST_CELL: "worst cell",
    RECALL_GAP: "recall gap",
    FALSE_ALARM_GAP: "false-alarm gap",
    ACCURACY: "accuracy",
}


def changes(ax: Axes, tidy: pd.DataFrame, baseline: str) -> Axes:
    drawn = pd.concat(
        [tidy[tidy["term"] == term].assign(term=name) for term, name in _DRAWN.items()]
    )
    plots.zero_line(ax)
    plots.grouped_forest(ax, drawn, "method", list(dict.fromkeys(tidy["method"])), "term")
    return plots.label(
        ax, "Repairs, on held-out images", f"change from {baseline}, with 95% interval"
    )


def tradeoff(ax: Axes, table: pd.DataFrame) -> Axes:
    gap = table[[RECALL_GAP, FALSE_ALARM_GAP]].mean(axis=1)
    worst = table[WORST_CELL]
    labelled = table["needs"].str.contains(CLASS_LABELS)
    for name, chosen, colour, marker in (
        ("no class labels", ~labelled, plots.BLUE, "o"),
        ("class labels", labelled, plots.ORANGE, "D"),
    ):
        if chosen.any():
            ax.scatter(gap[chosen], worst[chosen], s=22, c=colour, marker=marker, label=name)
    ax.scatter(gap[:1], worst[:1], s=130, facecolors="none", edgecolors=plots.RED, label="baseline")
    ax.axhline(0.5, color=plots.GREY, linewidth=0.8, linestyle=":", label="a coin")
    plots.legend(ax)
    plots.name_points(ax, gap, worst, table["method"], far=True)
    x = "mean of the recall gap and the false-alarm gap"
    return plots.label(ax, "Repairs: the best lie at the top left", x, "worst cell")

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
    first = table.index == 0
    labelled = table["needs"].str.contains(CLASS_LABELS)
    for name, chosen, colour, marker in (
        ("baseline", first, plots.GREY, "s"),
        ("no class labels", ~first & ~labelled, plots.BLUE, "o"),
        ("class labels", ~first & labelled, plots.ORANGE, "D"),
    ):
        if chosen.any():
            rows = table[chosen]
            ax.scatter(rows[RECALL_GAP], rows[WORST_CELL], c=colour, marker=marker, label=name)
    plots.name_points(ax, table[RECALL_GAP], table[WORST_CELL], table["method"], far=True)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return plots.label(ax, "Repairs: the best lie at the top left", "recall gap", "worst cell")

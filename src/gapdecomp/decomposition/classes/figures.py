"""The plots of a decomposition by many classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp.decomposition.figures import gap_axis
from gapdecomp.decomposition.sample import Names
from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _which(shown: list[Any], names: Names) -> str:
    if len(shown) == len(names.classes):
        return f"each {names.treatment}"
    return f"the {len(shown)} of {len(names.classes)} levels of {names.treatment} that add most"


def parts(ax: Axes, table: pd.DataFrame, shown: list[Any], names: Names, baseline: bool) -> Axes:
    """Each class's part of each component."""
    table = table[table["term"].isin(table.loc[table["estimate"] != 0, "term"])]
    if baseline:
        table = table.replace({"term": {"effect": "baseline + effect"}})
    plots.grouped_forest(ax, table, "class", shown, "term")
    plots.zero_line(ax)
    title = f"Parts of the gap from {_which(shown, names)}, with 95% intervals"
    return plots.label(ax, title, gap_axis(names))


def rates(ax: Axes, table: pd.DataFrame, shown: list[Any], names: Names) -> Axes:
    """Each class's recall, or mean outcome, in both groups."""
    table = table[table["rate"] != "false_alarm"]
    rated = set(table["class"])
    plots.grouped_forest(ax, table, "class", [k for k in shown if k in rated], "group")
    what = "recall" if table["rate"].iloc[0] == "recall" else f"mean {names.outcome}"
    return plots.label(ax, f"The {what} of {_which(shown, names)}, with 95% intervals", what)

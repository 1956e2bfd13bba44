"""The decomposition's plots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.overlap import BINS
from gapdecomp.decomposition.sample import Names
from gapdecomp.inference.rates import RECALL
from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SETTINGS = 12
_SPLITS = {
    "total": "total",
    "composition": "composition: different settings",
    "within": "within: the same settings",
}


def _gap_axis(names: Names) -> str:
    return f"gap in {names.outcome}: {names.contrast.gap}"


def components(table: pd.DataFrame, names: Names, ax: Axes | None) -> Axes:
    ax = plots.axes(ax)
    plots.forest(ax, table, table["term"], [plots.GREY] + [plots.BLUE] * (len(table) - 1))
    ax.axhline(0.5, color="0.85", linewidth=0.8)
    return plots.label(
        ax, f"Components of the gap by {names.treatment}, with 95% intervals", _gap_axis(names)
    )


def settings(splits: pd.DataFrame, parts: pd.DataFrame, names: Names, ax: Axes | None) -> Axes:
    """The splits of the gap among class images, and beneath them the largest settings' parts."""
    ax = plots.axes(ax)
    shown = parts.head(_MOST_SETTINGS)
    labels = [*(_SPLITS[term] for term in splits["term"]), *shown["setting"]]
    colours = [plots.GREY] + [plots.BLUE] * (len(splits) - 1) + [plots.ORANGE] * len(shown)
    plots.forest(ax, pd.concat([splits, shown]), labels, colours)
    ax.axhline(len(splits) - 0.5, color="0.85", linewidth=0.8)
    which = "each setting's" if len(shown) == len(parts) else f"the {len(shown)} largest settings'"
    title = f"The gap among rows with {names.treatment}, with 95% intervals."
    if len(shown):
        title += f" In orange, {which} part of composition."
    axis = f"gap in {names.outcome} among rows with {names.treatment}: {names.contrast.gap}"
    return plots.label(ax, title, axis)


def drivers(table: pd.DataFrame, names: Names, ax: Axes | None) -> Axes:
    ax = plots.axes(ax)
    colours = [plots.BLUE] * (len(table) - 1) + [plots.GREY]
    plots.forest(ax, table, table["term"], colours)
    title = f"Each covariate's part of selection into {names.treatment}"
    if table["std_error"].notna().any():
        title += ", with 95% intervals"
    if table["std_error"].iloc[:-1].isna().any():
        title += ". A part with no interval may be chance: see selection's own."
    return plots.label(ax, title, _gap_axis(names))


def waterfall(steps: pd.DataFrame, names: Names, ax: Axes | None) -> Axes:
    """The gap left after each step, and between them what the step removes."""
    ax = plots.axes(ax)
    left = steps["estimate"].to_numpy()
    at = 2 * np.arange(len(steps))
    removed = left[:-1] - left[1:]
    ax.axhline(0, color=plots.GREY, linewidth=0.8)
    ax.bar(at, left, color="0.75", label="gap left, with 95% interval")
    ax.vlines(at, steps["conf_low"], steps["conf_high"], color="black")
    bars = ax.bar(at[1:] - 1, removed, bottom=left[1:], color=plots.BLUE, label="component removed")
    ax.bar_label(bars, [f"{value:+.3f}" for value in removed], padding=2, fontsize=8)
    ax.hlines(
        left,
        np.maximum(at - 1.4, -0.4),
        np.minimum(at + 1.4, at[-1] + 0.4),
        color=plots.GREY,
        linewidth=0.5,
    )
    labels = ["observed"]
    for step in steps.iloc[1:].itertuples():
        labels += [str(step.removes).replace(" + ", " +\n"), str(step.term).replace("_", "\n")]
    ax.set_xticks(range(len(labels)), labels, fontsize=9)
    for tick in ax.get_xticklabels()[1::2]:
        tick.set_color(plots.BLUE)
    ax.use_sticky_edges = False
    ax.margins(y=0.12)
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    return plots.label(
        ax, f"The gap after each intervention on {names.treatment}", y=_gap_axis(names)
    )


def overlap(histograms: Array, names: Names, ax: Axes | None) -> Axes:
    """Treated rows above the axis and untreated rows below it, one colour per group."""
    ax = plots.axes(ax)
    for counts, label, colour in zip(
        histograms, names.contrast.labels, (plots.ORANGE, plots.BLUE), strict=True
    ):
        text = plots.plain(f"{label} ({counts[1].sum():,.0f} with, {counts[0].sum():,.0f} without)")
        for cell, sign in zip(counts, (-1, 1), strict=True):
            shares = sign * cell / cell.sum()
            ax.stairs(shares, BINS, fill=True, alpha=0.3, color=colour)
            ax.stairs(shares, BINS, color=colour, label=text if sign > 0 else None)
    ax.axhline(0, color=plots.GREY, linewidth=0.8)
    ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):.0%}")
    plots.legend(ax)
    return plots.label(
        ax,
        f"Overlap: rows with {names.treatment} (above) and without (below)",
        f"estimated probability of {names.treatment}",
        "share of rows",
    )


def _which(shown: list[Any], names: Names) -> str:
    if len(shown) == len(names.classes):
        return f"each {names.treatment}"
    return f"the {len(shown)} of {len(names.classes)} levels of {names.treatment} that add most"


def parts(
    table: pd.DataFrame, shown: list[Any], baseline: bool, names: Names, ax: Axes | None
) -> Axes:
    """Each class's part of each component."""
    ax = plots.axes(ax)
    table = table[table["term"].isin(table.loc[table["estimate"] != 0, "term"])]
    if baseline:
        table = table.replace({"term": {"effect": "baseline + effect"}})
    plots.grouped_forest(ax, table, "class", shown, "term")
    plots.zero_line(ax)
    title = f"Parts of the gap from {_which(shown, names)}, with 95% intervals"
    return plots.label(ax, title, _gap_axis(names))


def rates(table: pd.DataFrame, shown: list[Any], names: Names, ax: Axes | None) -> Axes:
    """Each class's recall, or mean outcome, in both groups."""
    ax = plots.axes(ax)
    table = table[table["rate"].isin([RECALL.name, "mean"])]
    rated = set(table["class"])
    plots.grouped_forest(ax, table, "class", [k for k in shown if k in rated], "group")
    what = RECALL.label if table["rate"].iloc[0] == RECALL.name else f"mean {names.outcome}"
    return plots.label(ax, f"The {what} of {_which(shown, names)}, with 95% intervals", what)

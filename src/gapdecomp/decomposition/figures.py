"""The decomposition's plots."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Axes
from gapdecomp.decomposition.overlap import BINS
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.wording import MINUS, Phrases, in_words, is_shown
from gapdecomp.inference.rates import RECALL
from gapdecomp.results import plots

_MOST_SETTINGS = 12
_UNSURE = "0.55"


def gap_axis(ax: Axes, say: Phrases, title: str, of: str = "", upright: bool = False) -> Axes:
    """The last step of a plot of gaps. Those in a 0/1 outcome are in points."""
    text = of or f"{say.measure}: {say.names.contrast.gap}"
    if say.fit.binary:
        axis, text = ax.yaxis if upright else ax.xaxis, f"{text}, in percentage points"
        axis.set_major_formatter(lambda at, _: f"{round(100 * at, 9) + 0:g}".replace("-", MINUS))
    return plots.label(ax, title, y=text) if upright else plots.label(ax, title, text)


def marked(ax: Axes, table: pd.DataFrame, labels: Sequence[Any]) -> str:
    """A forest plot that sets the clear estimates apart. It gives the title's words on that."""
    shown = table.apply(is_shown, axis=1)
    plots.forest(ax, table, labels, np.where(shown, plots.BLUE, _UNSURE))
    return "95% intervals" + "; blue excludes zero" * bool(shown.any())


def components(ax: Axes, say: Phrases) -> Axes:
    table = say.terms
    glosses = [plots.wrapped(say.meanings[term][0], 34) for term in table["term"]]
    intervals = marked(ax, table, glosses)
    names = [rf"$\bf{{{term}}}$" + f"\n{g}" for term, g in zip(table["term"], glosses, strict=True)]
    ax.set_yticks(range(len(table)), names, fontsize=9)
    plots.heighten(ax, len(table) * plots.LINE * max(map(plots.count_lines, names)))
    ax.axhline(0.5, color="0.85", linewidth=0.8)
    for line, (value, error) in enumerate(table[["estimate", "std_error"]].to_numpy()):
        text = say.signed(value) if value or error else "taken to be 0"
        style: dict[str, Any] = {"ha": "center", "bbox": {"color": "white", "pad": 0}, "size": 9}
        ax.annotate(text, (value, line), (0, 7), textcoords="offset points", **style)
    return gap_axis(ax, say, f"The gap and its parts ({intervals})")


def settings(ax: Axes, say: Phrases, splits: pd.DataFrame, parts: pd.DataFrame) -> Axes:
    """The splits of the gap among class images, and beneath them the largest settings' parts."""
    shown = parts.head(_MOST_SETTINGS)
    labels = [*map(in_words, splits["term"]), *shown["setting"]]
    intervals = marked(ax, pd.concat([splits, shown]), labels)
    ax.axhline(len(splits) - 0.5, color="0.85", linewidth=0.8)
    which = "each setting's" if len(shown) == len(parts) else f"the {len(shown)} largest settings'"
    title = f"The gap in {say.in_class} ({intervals})."
    title += f" Below the line, {which} part of the mix." * bool(len(shown))
    return gap_axis(ax, say, title, f"{say.in_class}: {say.names.contrast.gap}")


def drivers(ax: Axes, say: Phrases, table: pd.DataFrame) -> Axes:
    plots.forest(ax, table, table["term"], [plots.BLUE] * (len(table) - 1) + [plots.GREY])
    title = f"Each covariate's part of selection into {say.names.treatment}"
    if table["std_error"].notna().any():
        title += ", with 95% intervals"
    if table["std_error"].iloc[:-1].isna().any():
        title += ". A part with no interval may be chance: see selection's own."
    return gap_axis(ax, say, title)


def waterfall(ax: Axes, say: Phrases, steps: pd.DataFrame) -> Axes:
    """The gap left after each step, and between them what the step removes."""
    left, at = steps["estimate"].to_numpy(), 2 * np.arange(len(steps))
    removed = left[:-1] - left[1:]
    ax.axhline(0, color=plots.GREY, linewidth=0.8)
    ax.bar(at, left, color="0.75", label="gap left, with 95% interval")
    ax.vlines(at, steps["conf_low"], steps["conf_high"], color="black")
    bars = ax.bar(at[1:] - 1, removed, bottom=left[1:], color=plots.BLUE, label="component removed")
    ax.bar_label(bars, [say.signed(value) for value in removed], padding=2, fontsize=8)
    ends = np.clip([at - 1.4, at + 1.4], -0.4, at[-1] + 0.4)
    ax.hlines(left, ends[0], ends[1], color=plots.GREY, linewidth=0.5)
    _, *labels = steps[["removes", "term"]].to_numpy().flat
    ax.set_xticks(range(len(labels)), [re.sub("[_ ]+", "\n", text) for text in labels], fontsize=9)
    ax.use_sticky_edges = False
    ax.margins(y=0.12)
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    title = f"The gap after each intervention on {say.names.treatment}"
    return gap_axis(ax, say, title, upright=True)


def overlap(ax: Axes, names: Names, histograms: Array) -> Axes:
    """Rows with the class above the axis and the others below it, in one colour per group."""
    colours = (plots.ORANGE, plots.BLUE)
    for counts, label, colour in zip(histograms, names.contrast.labels, colours, strict=True):
        text = plots.plain(f"{label} ({counts[1].sum():,.0f} with, {counts[0].sum():,.0f} without)")
        for cell, sign in zip(counts, (-1, 1), strict=True):
            shares = sign * cell / cell.sum()
            ax.stairs(shares, BINS, fill=True, alpha=0.3, color=colour)
            ax.stairs(shares, BINS, color=colour, label=text if sign > 0 else None)
    ax.axhline(0, color=plots.GREY, linewidth=0.8)
    ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):.0%}")
    plots.legend(ax)
    title = f"Overlap: rows with {names.treatment} (above) and without (below)"
    return plots.label(ax, title, f"estimated probability of {names.treatment}", "share of rows")


def _which(shown: list[Any], names: Names) -> str:
    if len(shown) == len(names.classes):
        return f"each {names.treatment}"
    return f"the {len(shown)} of {len(names.classes)} levels of {names.treatment} that add most"


def classes(ax: Axes, say: Phrases, table: pd.DataFrame, shown: list[Any]) -> Axes:
    table = table[table["term"].isin(table.loc[table["estimate"] != 0, "term"])]
    plots.grouped_forest(ax, table, "class", shown, "term")
    plots.zero_line(ax)
    title = f"Parts of the gap from {_which(shown, say.names)}, with 95% intervals"
    return gap_axis(ax, say, title)


def rates(ax: Axes, names: Names, table: pd.DataFrame, shown: list[Any]) -> Axes:
    table = table[table["rate"].isin([RECALL.name, "mean"])]
    rated = set(table["class"])
    plots.grouped_forest(ax, table, "class", [k for k in shown if k in rated], "group")
    what = RECALL.label if table["rate"].iloc[0] == RECALL.name else f"mean {names.outcome}"
    return plots.label(ax, f"The {what} of {_which(shown, names)}, with 95% intervals", what)

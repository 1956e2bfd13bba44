"""The path diagram, and the plot of natural effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp.mediation.change import Change
from gapdecomp.mediation.system import Chain
from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ELBOWS = ("angle,angleA=90,angleB=0,rad=6", "angle,angleA=0,angleB=90,rad=6")


def path_diagram(ax: Axes, table: pd.DataFrame, chain: Chain, gap: str | None) -> Axes:
    """``table`` has the estimates and their intervals by term, and ``gap`` is their direction."""

    def text(term: str, name: str) -> str:
        row = table.loc[term]
        return f"{name} = {row.estimate:.3g}\n[{row.conf_low:.3g}, {row.conf_high:.3g}]"

    mediators = chain.mediators
    plots.heighten(ax, 0.8 * len(mediators))
    cause = _node(ax, chain.x, (0.12, 0.1))
    outcome = _node(ax, chain.y, (0.88, 0.1))
    _arrow(ax, cause, outcome, text("direct", "direct"), (0.5, 0.1))
    several = len(mediators) > 1  # straight arrows would then cross the labels
    for i, mediator in enumerate(mediators):
        height = 0.1 + 0.8 * (i + 1) / len(mediators)
        middle = _node(ax, mediator, (0.5, height))
        across, up = (0.25, height) if several else (0.31, 0.5)
        into, out = _ELBOWS if several else ("arc3", "arc3")
        _arrow(ax, cause, middle, text(chain.each("a")[i], "a"), (across, up), into)
        _arrow(ax, middle, outcome, text(chain.each("b")[i], "b"), (1 - across, up), out)
    ax.set_axis_off()
    heading = ";  ".join(text(term, term).replace("\n", " ") for term in ("indirect", "total"))
    direction = f"; gaps are {gap}" if gap else ""
    return plots.label(ax, f"{heading} (95% intervals{direction})")


def natural_effects(
    ax: Axes, table: pd.DataFrame, chain: Chain, change: Change, measured: str
) -> Axes:
    """Each average effect, above its pure and total versions in grey."""
    x, mediators = chain.x, chain.mediators
    start, end = (f"{x} = {label}" for label in change.labels)
    held = mediators[0] if len(mediators) == 1 else "mediators"
    lines = [
        ("total", "Total effect", plots.GREEN),
        ("direct", "Direct, average", plots.BLUE),
        ("direct_pure", f"with {held} as at {start}", plots.GREY),
        ("direct_total", f"with {held} as at {end}", plots.GREY),
        ("indirect", "Indirect, average", plots.ORANGE),
        ("indirect_pure", f"at {start}", plots.GREY),
        ("indirect_total", f"at {end}", plots.GREY),
    ]
    for mediator in mediators:
        if (term := f"indirect[{mediator}]") in table.index:
            lines.append((term, f"average through {mediator}", plots.ORANGE))
    terms, labels, colours = map(list, zip(*lines, strict=True))
    plots.forest(ax, table.loc[terms], labels, colours)
    for term, label in zip(terms, ax.get_yticklabels(), strict=True):
        if term in ("total", "direct", "indirect"):
            label.set_fontweight("bold")
    through = ", ".join(mediators) if len(mediators) <= 3 else f"{len(mediators)} mediators"
    title = f"Effects of {x}, {change}, through {through}"
    return plots.label(ax, title, f"change in {measured}, with 95% interval")


def _node(ax: Axes, name: str, at: tuple[float, float]) -> Any:
    box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": plots.BLUE}
    return ax.text(*at, plots.wrapped(name, 20), ha="center", va="center", bbox=box, zorder=3)


def _arrow(
    ax: Axes, start: Any, end: Any, label: str, at: tuple[float, float], route: str = "arc3"
) -> None:
    style = {
        "arrowstyle": "-|>",
        "connectionstyle": route,
        "color": plots.GREY,
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
    }
    ax.annotate("", end.get_position(), start.get_position(), arrowprops=style, zorder=2)
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(*at, label, ha="center", va="center", fontsize=8, bbox=box, zorder=5)

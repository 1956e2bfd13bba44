"""Several models' estimates in one figure."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = (plots.BLUE, plots.ORANGE, plots.GREEN, plots.PURPLE, plots.RED, plots.GREY)
_MARKERS = "osD^v"  # five against six colours, so that thirty series all differ
_BAND = 0.7  # how much of its line a row's series take up
_INCHES_PER_MARK = 0.11
_TALLEST = 40.0


def dodged(
    ax: Axes, table: pd.DataFrame, series: str, lines: Sequence[int], names: Sequence[str]
) -> None:
    """A forest plot with a colour for each value of ``series``. ``lines`` index ``names``."""
    labels = list(dict.fromkeys(table[series]))
    ax.axvline(0, color=plots.GREY, linewidth=0.8)
    for line in range(1, len(names), 2):
        ax.axhspan(line - 0.5, line + 0.5, color=plots.GREY, alpha=0.06, linewidth=0)
    styles = zip(labels, cycle(_COLOURS), cycle(_MARKERS))
    for i, (label, colour, marker) in enumerate(styles):
        chosen = (table[series] == label).to_numpy()
        rows = table[chosen]
        y = np.asarray(lines)[chosen] + _BAND * ((i + 0.5) / len(labels) - 0.5)
        ax.hlines(y, rows["conf_low"], rows["conf_high"], colors=colour, linewidth=1.6)
        name = plots.plain(label)
        ax.scatter(rows["estimate"], y, s=22, c=colour, marker=marker, zorder=3, label=name)
    ax.set_yticks(range(len(names)), [plots.plain(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    _make_room(ax, len(names) * (len(labels) + 1))


def _make_room(ax: Axes, marks: int) -> None:
    """Lengthen a figure of the default size that has only this plot. Any other is the user's."""
    figure: Figure = ax.figure.figure  # type: ignore[assignment]
    if len(figure.axes) == 1 and tuple(figure.get_size_inches()) == plots.SIZE:
        figure.set_figheight(float(np.clip(1 + _INCHES_PER_MARK * marks, plots.SIZE[1], _TALLEST)))

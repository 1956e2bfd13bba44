"""Drawing helpers shared by every result's plots."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError
from gapdecomp.results.formats import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
GREY = "#555555"
PALETTE = (GREY, ORANGE, GREEN, BLUE, PURPLE, RED)
SIZE = (7.5, 4.2)
NARROW = (4.8, 2.4)
_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, GREY)
_MARKERS = "osD^v"  # five against six colours, so that thirty series all differ
_BAND = 0.7  # how much of its line a row's series take up
_TALLEST = 40.0


def plain(text: Any) -> str:
    """A label that matplotlib will not read as mathematics or hide from a legend."""
    label = printable(str(text)).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label


def axes(ax: Axes | None) -> Axes:
    if isinstance(ax, str):
        raise GapDecompError(f"The first argument is an Axes. Did you mean kind={ax!r}?")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(ax: Axes, title: str, x: str = "", y: str = "") -> Axes:
    ax.set_title(plain(title), loc="left", fontsize=11, wrap=True)
    ax.set_xlabel(plain(x))
    ax.set_ylabel(plain(y))
    return ax


def forest(ax: Axes, table: pd.DataFrame, labels: Sequence[Any], colours: Any = BLUE) -> None:
    """Estimates with their intervals, one per line from the top, against a line at zero."""
    lines = np.arange(len(table))
    zero_line(ax)
    ax.hlines(lines, table["conf_low"], table["conf_high"], colors=colours, linewidth=2)
    ax.scatter(table["estimate"], lines, c=colours, zorder=3)
    ax.set_yticks(lines, [plain(text) for text in labels])
    ax.set_ylim(len(table) - 0.5, -0.5)


def dodged(
    ax: Axes, table: pd.DataFrame, series: str, lines: Any, names: Sequence[Any], skip: int = 0
) -> None:
    """A forest plot with a colour for each value of ``series``. ``lines`` index ``names``.

    ``skip`` passes over the first colours, to match another plot's.
    """
    labels = list(dict.fromkeys(table[series]))
    for line in range(1, len(names), 2):
        ax.axhspan(line - 0.5, line + 0.5, color=GREY, alpha=0.06, linewidth=0)
    styles = islice(zip(cycle(_COLOURS), cycle(_MARKERS)), skip, None)
    for i, (name, (colour, marker)) in enumerate(zip(labels, styles, strict=False)):
        chosen = (table[series] == name).to_numpy()
        rows = table[chosen]
        y = np.asarray(lines)[chosen] + _BAND * ((i + 0.5) / len(labels) - 0.5)
        ax.hlines(y, rows["conf_low"], rows["conf_high"], colors=colour, linewidth=1.6)
        text = plain(_short(str(name)))
        ax.scatter(rows["estimate"], y, s=22, c=colour, marker=marker, zorder=3, label=text)
    ax.set_yticks(range(len(names)), [plain(_short(str(name))) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    heighten(ax, 0.1 * len(names) * (len(labels) + 1))


def grouped_forest(
    ax: Axes, table: pd.DataFrame, line: str, lines: Sequence[Any], series: str, skip: int = 0
) -> None:
    """As ``dodged``, with a line for each of ``lines``, which are values of the column ``line``."""
    table = table[table[line].isin(lines)]
    dodged(ax, table, series, [list(lines).index(value) for value in table[line]], lines, skip)


def zero_line(ax: Axes) -> None:
    ax.axvline(0, color=GREY, linewidth=0.8)


def _short(text: str, most: int = 44) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def heighten(ax: Axes, inches: float) -> None:
    """Make room for a long list, in a figure of our size that holds nothing else."""
    figure: Any = ax.figure.figure
    if len(figure.axes) == 1 and tuple(figure.get_size_inches()) in (SIZE, NARROW):
        figure.set_figheight(np.clip(1.6 + inches, figure.get_figheight(), _TALLEST))


def render(draw: Callable[[Axes], Any], kind: str, size: tuple[float, float] = SIZE) -> bytes:
    """Draw on a fresh figure, without pyplot or a screen, and return the image file's bytes."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    out = io.BytesIO()
    draw(figure.subplots())
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": "gapdecomp"}),
        warnings.catch_warnings(),
    ):
        if kind == "svg":  # the viewer's fonts draw the text, so every script is covered
            warnings.filterwarnings(
                "ignore", "Glyph .* missing|Matplotlib currently does not support"
            )
        figure.savefig(
            out, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None
        )
    return out.getvalue()


def name_points(ax: Axes, x: Any, y: Any, names: Any, most: int = 45, *, far: bool = False) -> None:
    """Label points from the outside in, leaving out any label that would cover another.

    With ``far``, a label that has no room beside its point stands further off, on a line.
    """
    ax.margins(x=0.1, y=0.08)
    ax.autoscale_view()
    size = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi  # in points, before layout
    points = np.c_[x, y]
    spots = (ax.transData - ax.transAxes).transform(points) * size
    taken = [np.array([spot - 1.5, spot + 1.5]) for spot in spots]  # each box's two corners
    texts = [str(name).replace("_", " ") for name in names]
    waiting = list(np.argsort(-np.linalg.norm((spots - np.median(spots, axis=0)) / size, axis=1)))
    line = {"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0, "shrinkB": 2}
    for gap in (2.0, 10.0, 18.0, 26.0, 34.0) if far else (2.0,):
        for i in waiting.copy():
            if len(texts) - len(waiting) >= most:
                return
            if place := _free_place(spots[i], len(texts[i]), gap, np.array(taken), size[0]):
                box, style = place
                style["arrowprops"] = line if gap > 2 else None
                ax.annotate(plain(texts[i]), points[i], textcoords="offset points", size=7, **style)
                taken.append(box)
                waiting.remove(i)


def _free_place(
    spot: Array, letters: int, gap: float, taken: Array, width: float
) -> tuple[Array, dict[str, Any]] | None:
    """The first box for a label ``gap`` points from ``spot`` that is clear, and its alignment."""
    extent = np.array([4.0 * letters, 7.5])
    lows, highs = taken.transpose(1, 0, 2)
    for across, up in ((1, 1), (-1, 1), (1, -1), (-1, -1), (0, 1), (0, -1)):
        offset = (gap * across, up * (gap if across else gap + 2))
        corner = spot + offset + extent * (across - 1, up - 1) / 2
        covers = ((corner < highs) & (corner + extent > lows)).all(axis=1).any()
        if not covers and 0 < corner[0] < width - extent[0]:
            side = ("center", "left", "right")[across]
            end = "bottom" if up > 0 else "top"
            return np.array([corner, corner + extent]), {"xytext": offset, "ha": side, "va": end}
    return None

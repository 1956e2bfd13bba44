"""Drawing helpers shared by every result's plots."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Axes
from gapdecomp.errors import GapDecompError
from gapdecomp.results.formats import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
GREY = "#555555"
SIZE = (7.5, 4.2)
NARROW = (4.8, 2.4)
_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, GREY, "#56B4E9")
_MARKERS = "osD^v"  # five against seven colours, so that 35 series all differ
_BAND = 0.7  # how much of its line a row's series take up
_TALLEST = 120.0
_OURS = "gapdecomp"  # the id of a figure that may be resized
_NO_GLYPH = "Glyph .* missing|Matplotlib currently does not support"
_MOST_LINES = 8
_LEGEND_LETTERS = 26
LINE = 0.17  # inches for a line of text


def plain(text: Any) -> str:
    """A label that matplotlib will not read as mathematics or hide from a legend."""
    label = printable(str(text)).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label


def wrapped(text: Any, width: int = 30) -> str:
    """``plain``, in lines of at most ``width`` letters. Only a very long text loses its middle."""
    lines = [""]
    for word in re.findall(rf"[^ _]{{0,{width - 1}}}.", printable(str(text))):
        if len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    if len(lines) > _MOST_LINES:  # the end of a name may be its level or its cut
        lines[4:-3] = ["…"]
    return "\n".join(plain(line.rstrip()) for line in lines)


def breakable(text: str) -> str:
    """``plain``, with breaks in long words: matplotlib's own wrapping needs spaces."""
    words = printable(text).split(" ")
    return " ".join(wrapped(word, 42) for word in words)


def count_lines(text: str) -> int:
    return text.count("\n") + 1


def canvas(size: tuple[float, float] = SIZE) -> "Figure":
    """A fresh figure that needs neither pyplot nor a screen."""
    from matplotlib.figure import Figure

    return Figure(figsize=size, layout="constrained", gid=_OURS)


def axes(ax: Axes | None) -> Axes:
    if isinstance(ax, str):
        raise GapDecompError(f"The first argument is an Axes. Did you mean kind={ax!r}?")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=SIZE, layout="constrained", gid=_OURS)[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(ax: Axes, title: str, x: str = "", y: str = "") -> Axes:
    """The last step of a plot: it makes room for the lines that long texts take."""
    ax.set_title(breakable(title), loc="left", fontsize=11, wrap=True)
    ax.set_xlabel(breakable(x), wrap=True)
    ax.set_ylabel(wrapped(y, 42))
    grow(ax, LINE * (len(title) // 80 + len(x) // 60))
    return ax


def legend(ax: Axes) -> None:
    """A legend to the right of the axes, where it covers nothing. Labels are wrapped here."""
    handles, names = ax.get_legend_handles_labels()
    texts = [wrapped(name.replace(r"\$", "$"), _LEGEND_LETTERS) for name in names]
    style: dict[str, Any] = {"frameon": False, "fontsize": 9, "handletextpad": 0.4}
    ax.legend(handles, texts, loc="upper left", bbox_to_anchor=(1, 1), **style)
    heighten(ax, sum(LINE * count_lines(text) + 0.06 for text in texts))


def name_lines(ax: Axes, names: Sequence[Any], least: float = 0.0) -> None:
    """Name a plot's lines from the top, and give each at least ``least`` inches."""
    narrow = ax.figure.figure.get_figwidth() < SIZE[0]
    texts = [wrapped(name, 22 if narrow else 30) for name in names]
    ax.set_yticks(range(len(texts)), texts)
    ax.locator_params(axis="x", nbins=6)  # the names may leave the axis short
    ax.set_ylim(len(texts) - 0.5, -0.5)
    heighten(ax, len(texts) * max(least, 0.05 + LINE * max(map(count_lines, texts), default=1)))


def forest(ax: Axes, table: pd.DataFrame, labels: Sequence[Any], colours: Any = BLUE) -> None:
    """Estimates with their intervals, one per line from the top, against a line at zero."""
    lines = np.arange(len(table))
    zero_line(ax)
    ax.hlines(lines, table["conf_low"], table["conf_high"], colors=colours, linewidth=2)
    ax.scatter(table["estimate"], lines, c=colours, zorder=3)
    name_lines(ax, labels)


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
        text = plain(name)
        ax.scatter(rows["estimate"], y, s=22, c=colour, marker=marker, zorder=3, label=text)
    name_lines(ax, names, 0.1 * (len(labels) + 1))
    legend(ax)


def grouped_forest(
    ax: Axes, table: pd.DataFrame, line: str, lines: Sequence[Any], series: str, skip: int = 0
) -> None:
    """As ``dodged``, with a line for each of ``lines``, which are values of the column ``line``."""
    table = table[table[line].isin(lines)]
    dodged(ax, table, series, [list(lines).index(value) for value in table[line]], lines, skip)


def zero_line(ax: Axes) -> None:
    ax.axvline(0, color=GREY, linewidth=0.8)


def heighten(ax: Axes, inches: float) -> None:
    """Make the axes about ``inches`` tall, if they are less."""
    grow(ax, 1.4 + inches - ax.figure.figure.get_figheight())


def grow(ax: Axes, inches: float) -> None:
    """Add to the height of a figure that was made here. A user's own keeps its size."""
    figure = ax.figure.figure
    if figure.get_gid() == _OURS and inches > 0:
        figure.set_figheight(min(figure.get_figheight() + inches, _TALLEST))


def render(draw: Callable[[Axes], Any], kind: str, size: tuple[float, float] = SIZE) -> bytes:
    """Draw on a fresh figure, without pyplot or a screen, and return the image file's bytes."""
    from matplotlib import rc_context

    figure = canvas(size)
    out = io.BytesIO()
    draw(figure.subplots())
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "gapdecomp"}
    metadata = {"Date": None} if kind == "svg" else None
    with rc_context(style), warnings.catch_warnings():
        if kind == "svg":  # the viewer's fonts draw the text, so every script is covered
            warnings.filterwarnings("ignore", _NO_GLYPH)
        figure.savefig(out, format=kind, dpi=150, metadata=metadata)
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
    texts = [wrapped(str(name).replace("_", " ")) for name in names]
    waiting = list(np.argsort(-np.linalg.norm((spots - np.median(spots, axis=0)) / size, axis=1)))
    line = {"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0, "shrinkB": 2}
    for gap in (2.0, 10.0, 18.0, 26.0, 34.0) if far else (2.0,):
        for i in waiting.copy():
            if len(texts) - len(waiting) >= most:
                return
            if place := _free_place(spots[i], texts[i], gap, np.array(taken), size[0]):
                box, style = place
                style["arrowprops"] = line if gap > 2 else None
                ax.annotate(texts[i], points[i], textcoords="offset points", size=7, **style)
                taken.append(box)
                waiting.remove(i)


def _free_place(
    spot: Array, text: str, gap: float, taken: Array, width: float
) -> tuple[Array, dict[str, Any]] | None:
    """The first box for a label ``gap`` points from ``spot`` that is clear, and its alignment."""
    extent = np.array([4.0 * max(map(len, text.split("\n"))), 8.4 * count_lines(text) - 0.9])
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

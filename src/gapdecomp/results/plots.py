"""Drawing helpers shared by every result's plots."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.errors import GapDecompError
from gapdecomp.results.formats import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#555555",
)
SIZE = (7.5, 4.2)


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
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(lines, table["conf_low"], table["conf_high"], colors=colours, linewidth=2)
    ax.scatter(table["estimate"], lines, c=colours, zorder=3)
    ax.set_yticks(lines, [plain(text) for text in labels])
    ax.set_ylim(len(table) - 0.5, -0.5)


def render(draw: Callable[[Axes], Any], kind: str) -> bytes:
    """Draw on a fresh figure, without pyplot or a screen, and return the image file's bytes."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, out = Figure(figsize=SIZE, layout="constrained"), io.BytesIO()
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

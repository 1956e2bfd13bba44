"""Scatter plots with one point per attribute."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates
from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _line(ax: Axes, x: Any, line: Estimates, colour: str) -> None:
    grid = np.c_[np.ones(50), np.linspace(min(x), max(x), 50)]
    fitted = grid @ line.values
    half = special.stdtrit(line.df, 0.975) * np.sqrt(
        np.einsum("ij,jk,ik->i", grid, line.covariance, grid)
    )
    ax.plot(grid[:, 1], fitted, color=colour, linewidth=1.2)
    ax.fill_between(grid[:, 1], fitted - half, fitted + half, color=colour, alpha=0.15, linewidth=0)


def scatter(
    ax: Axes, *, x: Array, y: Array, names: Any, line: Estimates, axis_labels: tuple[str, str]
) -> Axes:
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    _line(ax, x, line, plots.GREY)
    ax.scatter(x, y, s=16, color=plots.BLUE, zorder=3)
    plots.name_points(ax, x, y, names)
    slope = line.tidy().iloc[1]
    title = (
        f"Slope {slope.estimate:.3g}, 95% interval [{slope.conf_low:.3g}, {slope.conf_high:.3g}]; "
        f"{len(x)} attributes"
    )
    return plots.label(ax, title, *axis_labels)


def tradeoff(
    ax: Axes, *, table: pd.DataFrame, lines: Estimates, groups: tuple[str, str], axis: str
) -> Axes:
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    for side, label, colour in zip(
        ("reference", "focal"), groups, (plots.ORANGE, plots.BLUE), strict=True
    ):
        _line(
            ax,
            table["typicality"],
            lines.select([f"Intercept[{side}]", f"typicality[{side}]"]),
            colour,
        )
        ax.scatter(
            table["typicality"],
            table[f"change_{side}"],
            s=16,
            color=colour,
            label=plots.plain(label),
        )
    gain = table[["change_reference", "change_focal"]].max(axis=1)
    plots.legend(ax)
    plots.name_points(ax, table["typicality"], gain, table["attribute"], most=10)
    return plots.label(
        ax, "Who gains and who loses from a balanced centroid", axis, "change in floor"
    )

"""Regressions across attributes: unweighted, with one row per attribute."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import FormulaError
from gapdecomp.geometry.across import TWO_WAY, Across, Coefficient, Line, is_measured
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inputs.rows import Variable, prepare
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Estimated):
    """Coefficients across attributes, with ``rsquared`` and ``rsquared_adj``.

    ``Dispersion.regress``, ``stacked`` and ``tradeoff`` return it.
    """

    rsquared: float
    rsquared_adj: float
    _table: pd.DataFrame
    _draw: Callable[[Any], Any] | None

    @property
    def table(self) -> pd.DataFrame:
        """The rows that were fitted."""
        return self._table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the labelled scatter of a one-predictor fit, or else the coefficients."""
        return super().plot(ax) if self._draw is None else self._draw(plots.axes(ax))


def _result(
    title: str,
    across: Across,
    lines: Sequence[Line],
    estimates: Estimates,
    table: pd.DataFrame,
    draw: Any = None,
) -> Regression:
    y = np.concatenate([line.y for line in lines])
    unexplained = np.concatenate([line.residuals for line in lines]).var() / y.var()
    adjusted = 1 - unexplained * (len(y) - 1) / (len(y) - len(estimates.names))
    shown = {
        "Inference": f"{across.errors}, t({estimates.df:g})",
        "Fit": f"R² {1 - unexplained:.3f}, adjusted {adjusted:.3f}",
    }
    return Regression(
        nobs=len(table),
        rsquared=float(1 - unexplained),
        rsquared_adj=float(adjusted),
        _title=title,
        _facts=across.facts | shown,
        diagnosed=across.warnings,
        _estimates=estimates,
        _contrast=across.contrast,
        _table=table,
        _draw=draw,
    )


def regress(across: Across, formula: str, labels: dict[str, str]) -> Regression:
    left, tilde, right = (part.strip() for part in str(formula).partition("~"))
    if not (left and tilde and right):
        raise FormulaError(
            f"Cannot read the formula {formula!r}. Write 'similarity_gap ~ typicality'."
        )
    table = across.table
    y, columns = _design(table, left, right)
    fit = across.fit(y, columns)
    slopes = _residual_slopes(across, left, right) if across.cov_type == TWO_WAY else {}
    line = across.line(y, fit, slopes)
    estimates = across.estimates(line.terms)
    draw = None
    if len(columns) == 1:
        name, x = next(iter(columns.items()))
        axes = (labels.get(name, name), labels.get(left, left))
        names = table["attribute"]
        draw = partial(draw_scatter, x=x, y=y, names=names, line=estimates, axis_labels=axes)
    return _result(f"Across attributes: {left} ~ {right}", across, [line], estimates, table, draw)


def _design(table: pd.DataFrame, left: str, right: str) -> tuple[Array, dict[str, Array]]:
    rows = prepare(table, [Variable(left, "number", "outcome")], covariates=right)
    matrix = rows.covariates.matrix(rows.positions)
    return rows[left], dict(zip(matrix.names, (matrix.columns + matrix.shift).T, strict=True))


def _residual_slopes(across: Across, left: str, right: str) -> dict[str, Array | float]:
    """How each attribute's residual moves with each measured column that the formula names.

    A predictor may be any function of a column, so its slope is a secant about as long as the
    column's error. The shifted tables are coded together, so that ``scale(x)`` means one thing.
    """
    table = across.table
    slopes: dict[str, Array | float] = {left: 1.0} if is_measured(left) else {}
    for name in [name for name in table if is_measured(name) and re.search(name, right)]:
        step = across.jackknife.errors(name) / 2
        shifted = [table.assign(**{name: table[name] + sign * step}) for sign in (0, 1, -1)]
        y, columns = _design(pd.concat(shifted, ignore_index=True), left, right)
        x, above, below = np.split(np.column_stack(list(columns.values())), 3)
        fit = across.fit(y[: len(x)], dict(zip(columns, x.T, strict=True)))
        rise = (above - below) @ fit.estimates.values[1:]
        slopes[name] = slopes.get(name, 0) - rise / np.where(step > 0, 2 * step, 1)
    return slopes


def stacked(across: Across) -> Regression:
    """The main effects are the pooled equation's, and an interaction is balanced minus pooled."""
    predictors = ["typicality", "similarity_gap"]
    lines = [across.equation({f"floor_gap_{c}": 1}, predictors) for c in CENTROIDS]
    pooled, balanced = (line.terms for line in lines)
    terms = pooled | {"balanced": balanced["Intercept"] - pooled["Intercept"]}
    terms |= {f"{name}:balanced": balanced[name] - pooled[name] for name in predictors}
    shared = across.table[["attribute", *predictors]]
    parts = [shared.assign(floor_gap=line.y, balanced=i) for i, line in enumerate(lines)]
    title = "Both centroids stacked: floor_gap ~ (typicality + similarity_gap) * balanced"
    long = pd.concat(parts, ignore_index=True)
    return _result(title, across, lines, across.estimates(terms), long)


def tradeoff(across: Across, axis: str) -> Regression:
    """Both groups' lines in one model, so that their joint covariance is known."""
    wide = across.table[["attribute", "typicality"]].copy()
    lines = []
    terms: dict[str, Coefficient] = {}
    for side in ("reference", "focal"):
        change = {f"floor_{side}_balanced": 1, f"floor_{side}_pooled": -1}
        line = across.equation(change, ["typicality"])
        lines.append(line)
        wide[f"change_{side}"] = line.y
        terms |= {f"{name}[{side}]": term for name, term in line.terms.items()}
    estimates = across.estimates(terms)
    groups = across.contrast.labels
    draw = partial(draw_tradeoff, table=wide, lines=estimates, groups=groups, axis=axis)
    title = "Each group's change in floor, from the pooled to the balanced centroid"
    return _result(title, across, lines, estimates, wide, draw)


def _draw_line(ax: Axes, x: Any, line: Estimates, colour: str) -> None:
    grid = np.c_[np.ones(50), np.linspace(min(x), max(x), 50)]
    fitted = grid @ line.values
    variances = np.einsum("ij,jk,ik->i", grid, line.covariance, grid)
    half = critical_value(line.df, 0.025) * np.sqrt(variances)
    ax.plot(grid[:, 1], fitted, color=colour, linewidth=1.2)
    ax.fill_between(grid[:, 1], fitted - half, fitted + half, color=colour, alpha=0.15, linewidth=0)


def draw_scatter(
    ax: Axes, *, x: Array, y: Array, names: Any, line: Estimates, axis_labels: tuple[str, str]
) -> Axes:
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    _draw_line(ax, x, line, plots.GREY)
    ax.scatter(x, y, s=16, color=plots.BLUE, zorder=3)
    plots.name_points(ax, x, y, names)
    slope = line.tidy().iloc[1]
    title = (
        f"Slope {slope.estimate:.3g}, 95% interval [{slope.conf_low:.3g}, {slope.conf_high:.3g}]; "
        f"{len(x)} attributes"
    )
    return plots.label(ax, title, *axis_labels)


def draw_tradeoff(
    ax: Axes, *, table: pd.DataFrame, lines: Estimates, groups: tuple[str, str], axis: str
) -> Axes:
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    x, colours = table["typicality"], (plots.ORANGE, plots.BLUE)
    for side, label, colour in zip(("reference", "focal"), groups, colours, strict=True):
        _draw_line(ax, x, lines.select([f"Intercept[{side}]", f"typicality[{side}]"]), colour)
        ax.scatter(x, table[f"change_{side}"], s=16, color=colour, label=plots.plain(label))
    gain = table[["change_reference", "change_focal"]].max(axis=1)
    plots.legend(ax)
    plots.name_points(ax, x, gain, table["attribute"], most=10)
    return plots.label(
        ax, "Who gains and who loses from a balanced centroid", axis, "change in floor"
    )

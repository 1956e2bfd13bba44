"""Regressions across attributes: unweighted, with one row per attribute."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import FormulaError, IdentificationError
from gapdecomp.geometry import figures, two_way
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.two_way import TWO_WAY
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.linear import independent
from gapdecomp.inference.regression import STATSMODELS_CLUSTER, LeastSquares, least_squares
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Variable, prepare
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDES = ("reference", "focal")


@dataclass(frozen=True, eq=False)
class Across:
    """What every analysis across attributes starts from."""

    table: pd.DataFrame
    jackknife: Jackknife
    contrast: Contrast
    facts: dict[str, str]
    remarks: Remarks


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Estimated):
    """Coefficients across attributes. See ``Dispersion.regress``, ``stacked`` and ``tradeoff``.

    Attributes
    ----------
    rsquared, rsquared_adj : float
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
        """Draw the labelled scatter of a one-predictor fit, or else the coefficients.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure that is sized to fit the labels.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``ax`` is text.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> ax = result.tradeoff().plot()
        """
        return super().plot(ax) if self._draw is None else self._draw(plots.axes(ax))


def require_attributes(count: int, coefficients: int) -> None:
    if count < coefficients + 2:
        raise IdentificationError(
            f"Too few usable attributes: {count}, where {coefficients} coefficients need at least "
            f"{coefficients + 2}. Add attributes or lower min_cell; .skipped lists those left out."
        )


def fit(
    y: Array, columns: dict[str, Any], cov_type: str, clusters: Array | None = None
) -> LeastSquares:
    x = np.column_stack([np.ones(len(y)), *columns.values()])
    names = ["Intercept", *columns]
    require_attributes(len(y), len(names))
    if not (distinct := independent(x.T @ x)).all():
        raise IdentificationError(
            f"{names[int(np.argmin(distinct))]} is constant or collinear across the attributes."
        )
    return least_squares(y, x, names, cov_type, clusters=clusters)


def describe_errors(cov_type: str, jackknife: Jackknife) -> str:
    if cov_type == TWO_WAY:
        return two_way.describe(jackknife)
    return f"{'attribute-clustered' if cov_type == STATSMODELS_CLUSTER else cov_type} errors"


def _result(
    title: str,
    across: Across,
    cov_type: str,
    fitted: LeastSquares,
    table: pd.DataFrame,
    draw: Any,
) -> Regression:
    estimates = fitted.estimates
    model = fitted.model
    shown = {
        "Inference": f"{describe_errors(cov_type, across.jackknife)}, t({estimates.df:g})",
        "Fit": f"R² {model.rsquared:.3f}, adjusted {model.rsquared_adj:.3f}",
    }
    return Regression(
        nobs=len(table),
        rsquared=float(model.rsquared),
        rsquared_adj=float(model.rsquared_adj),
        _title=title,
        _facts=across.facts | shown,
        diagnosed=across.remarks,
        _estimates=estimates,
        _contrast=across.contrast,
        _table=table,
        _draw=draw,
    )


def regress(across: Across, formula: str, cov_type: str, labels: dict[str, str]) -> Regression:
    left, tilde, right = (part.strip() for part in str(formula).partition("~"))
    if not (left and tilde and right):
        raise FormulaError(
            f"Cannot read the formula {formula!r}. Write 'similarity_gap ~ typicality'."
        )
    table = across.table
    y, columns = _design(table, left, right)
    fitted = fit(y, columns, "HC3" if cov_type == TWO_WAY else cov_type)
    if cov_type == TWO_WAY:
        x = np.column_stack([np.ones(len(y)), *columns.values()])
        slopes = _residual_slopes(across, left, right)
        found = two_way.coefficients(y, x, slopes, across.jackknife)
        terms = dict(zip(fitted.estimates.names, found, strict=True))
        fitted = replace(fitted, estimates=two_way.estimates(terms, across.jackknife))
    draw = None
    if len(columns) == 1:
        name, x = next(iter(columns.items()))
        draw = partial(
            figures.scatter,
            x=x,
            y=y,
            names=table["attribute"],
            line=fitted.estimates,
            axis_labels=(labels.get(name, name), labels.get(left, left)),
        )
    return _result(f"Across attributes: {left} ~ {right}", across, cov_type, fitted, table, draw)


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
    slopes: dict[str, Array | float] = {left: 1.0} if two_way.is_measured(left) else {}
    named = [name for name in table if two_way.is_measured(name) and re.search(name, right)]
    for name in named:
        step = across.jackknife.errors(name) / 2
        shifted = [table.assign(**{name: table[name] + sign * step}) for sign in (0, 1, -1)]
        y, columns = _design(pd.concat(shifted, ignore_index=True), left, right)
        x, above, below = np.split(np.column_stack([np.ones(len(y)), *columns.values()]), 3)
        rise = (above - below) @ two_way.solver(x) @ y[: len(x)]
        slopes[name] = slopes.get(name, 0) - rise / np.where(step > 0, 2 * step, 1)
    return slopes


def stacked(across: Across, cov_type: str) -> Regression:
    table = across.table
    require_attributes(len(table), 3)
    long = pd.concat(
        [
            table[["attribute", "typicality", "similarity_gap"]].assign(
                floor_gap=table[f"floor_gap_{c}"], balanced=i
            )
            for i, c in enumerate(CENTROIDS)
        ],
        ignore_index=True,
    )
    columns = {name: long[name] for name in ("typicality", "similarity_gap", "balanced")}
    columns |= {
        f"{name}:balanced": long[name] * long["balanced"]
        for name in ("typicality", "similarity_gap")
    }
    fitted = fit(
        long["floor_gap"].to_numpy(),
        columns,
        STATSMODELS_CLUSTER,
        np.tile(np.arange(len(table)), 2),
    )
    if cov_type == TWO_WAY:
        fitted = replace(fitted, estimates=_stacked_two_way(across))
    title = "Both centroids stacked: floor_gap ~ (typicality + similarity_gap) * balanced"
    return _result(title, across, cov_type, fitted, long, None)


def _stacked_two_way(across: Across) -> Estimates:
    """The main effects are the pooled equation's, and an interaction is balanced minus pooled."""
    predictors = ["typicality", "similarity_gap"]
    pooled, balanced = (
        two_way.equation(across.table, {f"floor_gap_{c}": 1}, predictors, across.jackknife)
        for c in CENTROIDS
    )
    terms = pooled | {"balanced": balanced["Intercept"] - pooled["Intercept"]}
    terms |= {f"{name}:balanced": balanced[name] - pooled[name] for name in predictors}
    return two_way.estimates(terms, across.jackknife)


def tradeoff(across: Across, cov_type: str, groups: tuple[str, str], axis: str) -> Regression:
    """Both groups' lines in one model, so that their joint covariance is known."""
    table = across.table
    require_attributes(len(table), 2)
    wide = table[["attribute", "typicality"]].copy()
    for side in _SIDES:
        wide[f"change_{side}"] = table[f"floor_{side}_balanced"] - table[f"floor_{side}_pooled"]
    # This refuses a constant typicality.
    fit(wide["change_focal"].to_numpy(), {"typicality": wide["typicality"]}, "nonrobust")
    x = np.c_[np.ones(len(wide)), wide["typicality"]]
    y = np.concatenate([wide[f"change_{side}"] for side in _SIDES])
    names = [f"{term}[{side}]" for side in _SIDES for term in ("Intercept", "typicality")]
    fitted = least_squares(
        y,
        np.kron(np.eye(2), x),
        names,
        STATSMODELS_CLUSTER,
        clusters=np.tile(np.arange(len(wide)), 2),
    )
    if cov_type == TWO_WAY:
        fitted = replace(fitted, estimates=_tradeoff_two_way(across))
    draw = partial(figures.tradeoff, table=wide, lines=fitted.estimates, groups=groups, axis=axis)
    title = "Each group's change in floor, from the pooled to the balanced centroid"
    return _result(title, across, cov_type, fitted, wide, draw)


def _tradeoff_two_way(across: Across) -> Estimates:
    terms: dict[str, two_way.Coefficient] = {}
    for side in _SIDES:
        change = {f"floor_{side}_balanced": 1, f"floor_{side}_pooled": -1}
        line = two_way.equation(across.table, change, ["typicality"], across.jackknife)
        terms |= {f"{name}[{side}]": term for name, term in line.items()}
    return two_way.estimates(terms, across.jackknife)

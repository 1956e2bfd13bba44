"""Regressions across attributes: unweighted, with one row per attribute."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import FormulaError, IdentificationError, Remarks
from gapdecomp.geometry import figures
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.inference.linear import independent
from gapdecomp.inference.regression import STATSMODELS_CLUSTER, LeastSquares, least_squares
from gapdecomp.inputs.rows import Variable, prepare
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Estimated):
    """Coefficients across attributes.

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
        """Draw the labelled scatter of a one-predictor fit, or else the coefficients."""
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


def _result(
    title: str,
    facts: dict[str, str],
    errors: str,
    fitted: LeastSquares,
    table: pd.DataFrame,
    draw: Any,
) -> Regression:
    estimates = fitted.estimates
    model = fitted.model
    shown = {
        "Inference": f"{errors} errors, t({estimates.df:g})",
        "Fit": f"R² {model.rsquared:.3f}, adjusted {model.rsquared_adj:.3f}",
    }
    return Regression(
        nobs=len(table),
        rsquared=float(model.rsquared),
        rsquared_adj=float(model.rsquared_adj),
        _title=title,
        _facts=facts | shown,
        _remarks=Remarks(),
        _estimates=estimates,
        _table=table,
        _draw=draw,
    )


def regress(
    table: pd.DataFrame, formula: str, cov_type: str, facts: dict[str, str], labels: dict[str, str]
) -> Regression:
    left, tilde, right = (part.strip() for part in str(formula).partition("~"))
    if not (left and tilde and right):
        raise FormulaError(
            f"Cannot read the formula {formula!r}. Write 'similarity_gap ~ typicality'."
        )
    rows = prepare(table, [Variable(left, "number", "outcome")], Remarks(), covariates=right)
    y = rows[left]
    matrix = rows.covariates.matrix(rows.positions)
    columns = dict(zip(matrix.names, (matrix.columns + matrix.shift).T, strict=True))
    fitted = fit(y, columns, cov_type)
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
    return _result(f"Across attributes: {left} ~ {right}", facts, cov_type, fitted, table, draw)


def stacked(table: pd.DataFrame, facts: dict[str, str]) -> Regression:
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
    return _result(
        "Both centroids stacked: floor_gap ~ (typicality + similarity_gap) * balanced",
        facts,
        "attribute-clustered",
        fitted,
        long,
        None,
    )


def tradeoff(
    table: pd.DataFrame, facts: dict[str, str], groups: tuple[str, str], axis: str
) -> Regression:
    """Both groups' lines in one model, so that their joint covariance is known."""
    require_attributes(len(table), 2)
    sides = ("reference", "focal")
    wide = table[["attribute", "typicality"]].copy()
    for side in sides:
        wide[f"change_{side}"] = table[f"floor_{side}_balanced"] - table[f"floor_{side}_pooled"]
    # This refuses a constant typicality.
    fit(wide["change_focal"].to_numpy(), {"typicality": wide["typicality"]}, "nonrobust")
    x = np.c_[np.ones(len(wide)), wide["typicality"]]
    y = np.concatenate([wide[f"change_{side}"] for side in sides])
    names = [f"{term}[{side}]" for side in sides for term in ("Intercept", "typicality")]
    fitted = least_squares(
        y,
        np.kron(np.eye(2), x),
        names,
        STATSMODELS_CLUSTER,
        clusters=np.tile(np.arange(len(wide)), 2),
    )
    draw = partial(figures.tradeoff, table=wide, lines=fitted.estimates, groups=groups, axis=axis)
    return _result(
        "Each group's change in floor, from the pooled to the balanced centroid",
        facts,
        "attribute-clustered",
        fitted,
        wide,
        draw,
    )

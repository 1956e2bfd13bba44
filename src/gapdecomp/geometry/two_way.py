"""Errors across attributes that allow for the people whom the attributes share.

A coefficient varies with the attributes chosen and with the people photographed. With S the
jackknife covariance of the attributes' residuals and h the coefficient's row of (X'X)⁻¹X', its
variance is the larger of h'Sh and HC3 + h'(S - diag S)h.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.inference.estimates import Estimates

TWO_WAY = "two_way"
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True, eq=False)
class Coefficient:
    """A value, and how it changes without each attribute and with each jackknife entry."""

    value: float
    by_attribute: Array
    by_entry: Array
    df: int

    def __sub__(self, other: Coefficient) -> Coefficient:
        return Coefficient(
            self.value - other.value,
            self.by_attribute - other.by_attribute,
            self.by_entry - other.by_entry,
            min(self.df, other.df),
        )


def is_measured(column: str) -> bool:
    """Whether a column of the table comes from the vectors. The others are held as they are."""
    return column.startswith(("similarity_", "floor_"))


def solver(x: Array) -> Array:
    """(X'X)⁻¹X', whatever the columns' units."""
    scale = np.sqrt((x * x).mean(axis=0))
    return np.asarray(np.linalg.pinv(x / scale) / scale[:, None])


def coefficients(
    y: Array, x: Array, slopes: Mapping[str, Array | float], jackknife: Jackknife
) -> list[Coefficient]:
    """Least squares. ``slopes`` says how the residuals move with each measured column."""
    rows = solver(x)
    values = rows @ y
    free = 1 - np.einsum("ij,ji->i", x, rows)
    deleted = np.where(free > _NEGLIGIBLE, (y - x @ values) / np.maximum(free, _NEGLIGIBLE), 0)
    changes = jackknife.combined(slopes)
    return [
        Coefficient(value, row * deleted, row[jackknife.attributes] * changes, len(y) - len(values))
        for value, row in zip(values, rows, strict=True)
    ]


def equation(
    table: pd.DataFrame,
    outcome: Mapping[str, float],
    predictors: Sequence[str],
    jackknife: Jackknife,
) -> dict[str, Coefficient]:
    """A weighted sum of measured columns, regressed on other columns."""
    y = np.sum([weight * table[name].to_numpy() for name, weight in outcome.items()], axis=0)
    x = np.column_stack([np.ones(len(table)), *(table[name] for name in predictors)])
    names = ["Intercept", *predictors]
    values = dict(zip(names, solver(x) @ y, strict=True))
    slopes = {**outcome, **{name: -values[name] for name in predictors if is_measured(name)}}
    return dict(zip(names, coefficients(y, x, slopes, jackknife), strict=True))


def estimates(terms: Mapping[str, Coefficient], jackknife: Jackknife) -> Estimates:
    """Coefficients of one or several equations, with their joint two-way covariance."""
    by_attribute = np.array([term.by_attribute for term in terms.values()])
    by_entry = np.array([term.by_entry for term in terms.values()])
    by_cluster = np.array([np.bincount(jackknife.clusters, row) for row in by_entry])
    totals = np.array([np.bincount(jackknife.attributes, row) for row in by_entry])
    people = _spread(by_cluster, totals.sum(axis=1, keepdims=True), jackknife.count)
    counted_twice = _spread(by_entry, totals, jackknife.count)
    covariance = _larger(people, by_attribute @ by_attribute.T - counted_twice)
    df = np.minimum([term.df for term in terms.values()], jackknife.count - 1).astype(float)
    values = np.array([term.value for term in terms.values()])
    return Estimates(tuple(terms), values, covariance, df if np.ptp(df) else float(df[0]))


def _spread(changes: Array, totals: Array, count: int) -> Array:
    """The jackknife covariance over ``count`` clusters, of changes that add up to ``totals``."""
    return np.asarray((count - 1) / count * (changes @ changes.T - totals @ totals.T / count))


def _larger(people: Array, excess: Array) -> Array:
    """Each variance is the larger of those in ``people`` and ``people + excess``.

    The correlations are those of ``people`` plus the positive part of ``excess``, so that no
    combination of the terms has a negative variance.
    """
    variances = np.maximum(np.diag(people) + np.maximum(np.diag(excess), 0), 0)
    errors = np.sqrt(variances)
    units = np.outer(errors, errors)
    units[units == 0] = 1
    roots, axes = np.linalg.eigh(excess / units)
    joint = people / units + (axes * np.maximum(roots, 0)) @ axes.T
    rescaled = errors / np.sqrt(np.maximum(np.diag(joint), _NEGLIGIBLE))
    return np.asarray(joint * np.outer(rescaled, rescaled))


def describe(jackknife: Jackknife) -> str:
    """The errors' name in a summary."""
    units = "images" if jackknife.study.images.clusters is None else "clusters"
    return f"two-way errors (attributes, and the {jackknife.count:,} {units} that they draw on)"

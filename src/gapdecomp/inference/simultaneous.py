"""Intervals that hold together, and one test, for a family of correlated estimates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates

_POINTS = 2**17  # of a fixed Monte Carlo integral, which puts a 5% level within about 0.06 points
_KNOTS = np.linspace(0, 1, 2001)


@dataclass(frozen=True, eq=False)
class Family:
    """The distribution of the largest of the estimates' absolute z statistics, at no difference.

    A t statistic or a bootstrap enters through its own p-value, so each keeps its own theory.
    """

    size: int
    quantiles: Array  # of the smallest p-value

    @classmethod
    def of(cls, estimates: Estimates) -> Family:
        """An estimate with no error is not tested, and does not count."""
        _, correlation = _standardised(estimates)
        if len(correlation) < 2:
            return cls(1, _KNOTS)
        variances, axes = np.linalg.eigh(correlation)
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        normal = np.random.default_rng(0).standard_normal((len(root), _POINTS))
        falling = np.sort(-np.abs(root @ normal).max(axis=0))
        quantiles = 2 * special.ndtr(falling[np.rint(_KNOTS * (_POINTS - 1)).astype(int)])
        # The integral is coarse in the far tail, where Sidak's bound is nearly exact.
        return cls(len(root), np.clip(quantiles, 1 - (1 - _KNOTS) ** (1 / len(root)), _KNOTS))

    def level_of_each(self, level: float) -> float:
        """The confidence that each interval needs for all to hold together at ``level``."""
        return 1 - float(np.interp(1 - level, _KNOTS, self.quantiles))

    def adjusted(self, p_values: Array) -> Array:
        """The level at which each of those intervals would just reach zero."""
        return np.asarray(np.interp(p_values, self.quantiles, _KNOTS))


def joint_test(estimates: Estimates) -> dict[str, float]:
    """Wald's test that all are zero: chi-squared, or with clusters Hotelling's F."""
    statistics, correlation = _standardised(estimates)
    if not len(statistics):
        return {"statistic": np.nan, "df": 0, "p_value": np.nan}
    count = int(np.linalg.matrix_rank(correlation, 1e-10, hermitian=True))
    wald = float(statistics @ np.linalg.pinv(correlation, 1e-10, hermitian=True) @ statistics)
    df = float(np.min(estimates.df))
    if np.isinf(df):
        p_value = special.chdtrc(count, wald)
    else:
        left = df - count + 1
        p_value = special.fdtrc(count, left, wald * left / (df * count)) if left >= 1 else np.nan
    return {"statistic": wald, "df": count, "p_value": float(p_value)}


def _standardised(estimates: Estimates) -> tuple[Array, Array]:
    tested = estimates.errors > 0
    errors = estimates.errors[tested]
    covariance = estimates.covariance[np.ix_(tested, tested)]
    return estimates.values[tested] / errors, covariance / np.outer(errors, errors)

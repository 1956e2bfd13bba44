"""Intervals that hold together, and joint tests, for a family of correlated estimates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value

_POINTS = 2**17  # of a fixed Monte Carlo integral, which puts a 5% level within about 0.06 points
_KNOTS = np.linspace(0, 1, 2001)


def collect(terms: Mapping[str, Estimates], covariance: Array | None = None) -> Estimates:
    """Single estimates as one set. Each keeps its error, degrees of freedom and guard."""
    if covariance is None:
        covariance = np.diag([own.errors[0] ** 2 for own in terms.values()])
    return Estimates(
        tuple(terms),
        np.concatenate([own.values for own in terms.values()]),
        covariance,
        np.concatenate([own.dfs for own in terms.values()]),
        guards={name: guard for name, own in terms.items() for guard in own.guards.values()},
    )


@dataclass(frozen=True, eq=False)
class Family:
    """Inference from the distribution of the estimates' largest absolute z, at no difference.

    Each enters through its own p-value, so it keeps its degrees of freedom and its guard. An
    estimate with no error is not tested, and does not count.
    """

    estimates: Estimates

    def intervals(self, level: float) -> tuple[Array, Array]:
        """The limits that all hold together at ``level``."""
        return self.estimates.intervals(1 - float(np.interp(1 - level, _KNOTS, self._quantiles)))

    @cached_property
    def p_values(self) -> Array:
        """The level at which each of those intervals just reaches zero."""
        return np.asarray(np.interp(self.estimates.p_values, self._quantiles, _KNOTS))

    def wald(self) -> dict[str, float]:
        """Wald's test that all are zero: chi-squared, or with clusters Hotelling's F."""
        statistics, correlation = self._standardised
        if not len(statistics):
            return {"statistic": np.nan, "df": 0, "p_value": np.nan}
        count = int(np.linalg.matrix_rank(correlation, 1e-10, hermitian=True))
        wald = float(statistics @ np.linalg.pinv(correlation, 1e-10, hermitian=True) @ statistics)
        df = float(np.min(self.estimates.df))
        left = df - count + 1
        p_value = np.nan
        if np.isinf(df):
            p_value = special.chdtrc(count, wald)
        elif left >= 1:
            p_value = special.fdtrc(count, left, wald * left / (df * count))
        return {"statistic": wald, "df": count, "p_value": float(p_value)}

    def largest_t(self) -> dict[str, float]:
        """The test of the same that rejects just when some interval excludes zero."""
        statistics, _ = self._standardised
        return {"statistic": np.abs(statistics).max(), "p_value": np.nanmin(self.p_values)}

    @cached_property
    def _standardised(self) -> tuple[Array, Array]:
        """The statistics and their correlations.

        An estimate that rests on few events takes the error that would give its p-value. What that
        adds is its own, and not shared with the others.
        """
        own = self.estimates
        rare = np.array([name in own.guards and bool(own.guards[name].rare) for name in own.names])
        implied = critical_value(own.dfs, own.p_values / 2)
        implied[~rare | (implied < 1e-6)] = np.inf  # a gap that is zero says nothing of its error
        errors = np.maximum(own.errors, np.abs(own.values) / implied)
        tested = errors > 0
        errors = errors[tested]
        correlation = own.covariance[np.ix_(tested, tested)] / np.outer(errors, errors)
        np.fill_diagonal(correlation, 1)
        return own.values[tested] / errors, correlation

    @cached_property
    def _quantiles(self) -> Array:
        """Of the smallest p-value."""
        _, correlation = self._standardised
        if len(correlation) < 2:
            return _KNOTS
        variances, axes = np.linalg.eigh(correlation)
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        normal = np.random.default_rng(0).standard_normal((len(root), _POINTS))
        falling = np.sort(-np.abs(root @ normal).max(axis=0))
        quantiles = 2 * special.ndtr(falling[np.rint(_KNOTS * (_POINTS - 1)).astype(int)])
        # The integral is coarse in the far tail, where Sidak's bound is nearly exact.
        return np.asarray(np.clip(quantiles, 1 - (1 - _KNOTS) ** (1 / len(root)), _KNOTS))

"""A family of correlated estimates: intervals that hold together, joint tests, and the largest.

Where estimates are nearly tied, the largest is biased upward and no bootstrap finds by how much:
the absolute value of a gap of zero is always positive. So each draw bounds the error from both
sides. From below, the estimate that came first is taken to be the largest. From above, so may be
any that is not clearly behind it (the moment selection of Andrews and Soares, 2010).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import Guard, critical_value, rare_rates, reach

_POINTS = 2**17  # of a fixed Monte Carlo integral, which puts a 5% level within about 0.06 points
_KNOTS = np.linspace(0, 1, 2001)
_STEPS = np.arange(0.4, 4.1, 0.3)  # the values of z at which guarded intervals are tried
_TRIES = 2000  # of each, so that about 100 miss where all hold together at 95%
_FEWEST_MISSES = 20  # in the simulation, for their share to be trusted
_CLEARLY = 2.0  # standard errors


def collect(terms: Mapping[str, Estimates], covariance: Array | None = None) -> Estimates:
    """Single estimates as one set. Each keeps its error, degrees of freedom and guard."""
    if covariance is None:
        covariance = np.diag([own.errors[0] ** 2 for own in terms.values()])
    values = np.concatenate([own.values for own in terms.values()])
    dfs = np.concatenate([own.dfs for own in terms.values()])
    guards = {name: guard for name, own in terms.items() for guard in own.guards.values()}
    return Estimates(tuple(terms), values, covariance, dfs, guards=guards)


class Calibration:
    """How often some estimates' intervals really miss, on average, at each stated level.

    The guard for few events errs on the wide side, and the more so in the far tail, where many
    intervals that hold together must be. So the guarded rates are drawn again as binomials, and
    the misses are counted. One estimate alone keeps its own interval.
    """

    def __init__(self, errors: Array, guards: Sequence[Guard]) -> None:
        stated = real = np.ones(1)
        if len(guards) > 1 and any(guard.rare for guard in guards):
            tries = int(np.clip(_TRIES * len(guards), _POINTS // 8, _POINTS))
            misses = _misses(errors, guards, np.arange(tries) % len(guards))
            enough = misses >= _FEWEST_MISSES
            stated = _STEPS[enough]
            real = np.maximum(-special.ndtri(misses[enough] / tries / 2), stated)
        self._stated, self._real = (np.r_[0, z, 1e3 * z[-1]] for z in (stated, real))

    def real(self, stated: Array) -> Array:
        return _converted(stated, self._stated, self._real)

    def stated(self, real: float) -> float:
        return float(_converted(real, self._real, self._stated))


def _converted(p_values: float | Array, given: Array, wanted: Array) -> Array:
    return 2 * special.ndtr(-np.interp(-special.ndtri(p_values / 2), given, wanted))


def _misses(errors: Array, guards: Sequence[Guard], owners: Array) -> Array:
    """At each of ``_STEPS``, how many of the ``owners``' intervals miss, once drawn again."""
    coefficients, seen, sizes = rare_rates(guards)[..., owners]
    rest = errors[owners] ** 2 - (coefficients**2 * seen * (1 - seen) / sizes).sum(axis=0)
    rest = np.maximum(rest, 0)  # of the variance, which is taken to be normal

    rng = np.random.default_rng(0)
    off = np.sqrt(rest) * rng.standard_normal(len(owners))
    sizes = np.maximum(np.rint(sizes), 1)
    true = (seen * sizes + 1) / (sizes + 2)  # a rate that was seen to be zero need not be
    rates = rng.binomial(sizes.astype(int), true) / sizes
    off += (coefficients * (rates - true)).sum(axis=0)
    errors = np.sqrt(rest + (coefficients**2 * rates * (1 - rates) / sizes).sum(axis=0))
    rare = np.array([coefficients, rates, sizes])
    misses = []
    for z in _STEPS:
        out = np.abs(off) > reach(errors, rare, np.inf, special.ndtr(-z), -np.sign(off))
        misses.append(out.sum())
        off, errors, rare = off[out], errors[out], rare[..., out]  # only these can miss again
    return np.array(misses)


@dataclass(frozen=True, eq=False)
class Family:
    """Inference from the distribution of the estimates' largest absolute z, at no difference.

    Each enters through its own p-value, so it keeps its degrees of freedom and its guard. An
    estimate with no error is not tested, and does not count. No interval is narrower than it would
    be alone.
    """

    estimates: Estimates
    clustered: bool = True  # whether finite degrees of freedom count clusters, which all share

    def intervals(self, level: float) -> tuple[Array, Array]:
        each = self._calibration.stated(float(np.interp(1 - level, _KNOTS, self._quantiles)))
        return self.estimates.intervals(max(1 - each, level))

    @cached_property
    def p_values(self) -> Array:
        """The level at which each of those intervals just reaches zero."""
        own = self.estimates.p_values
        return np.maximum(np.interp(self._calibration.real(own), self._quantiles, _KNOTS), own)

    def wald(self) -> dict[str, float]:
        """Wald's test that all are zero: chi-squared, or with clusters Hotelling's F."""
        statistics, correlation = self._standardised
        if not len(statistics):
            return {"statistic": np.nan, "df": 0, "p_value": np.nan}
        count = int(np.linalg.matrix_rank(correlation, 1e-10, hermitian=True))
        wald = float(statistics @ np.linalg.pinv(correlation, 1e-10, hermitian=True) @ statistics)
        df = float(np.min(self.estimates.df)) if self.clustered else np.inf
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
    def _calibration(self) -> Calibration:
        own = self.estimates
        tested = np.flatnonzero(~np.isnan(own.p_values))
        guards = [own.guards.get(own.names[at], Guard()) for at in tested]
        return Calibration(own.errors[tested], guards)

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
        return np.clip(quantiles, 1 - (1 - _KNOTS) ** (1 / len(root)), _KNOTS)


@dataclass(frozen=True, eq=False)
class Bracketed:
    """An estimate, with draws of the least and of the most by which it may exceed the truth."""

    value: float
    least: Array
    most: Array

    @classmethod
    def smooth(cls, value: float, errors: Array) -> Bracketed:
        return cls(float(value), errors, errors)

    @classmethod
    def largest(cls, values: Array, errors: Array) -> Bracketed:
        """``errors`` has a row of draws for each of ``values``."""
        top = int(values.argmax())
        behind = values[top] - values - _CLEARLY * (errors - errors[top]).std(axis=1)
        most = (errors - np.maximum(behind, 0)[:, None]).max(axis=0)
        return cls(float(values[top]), errors[top], most)

    @classmethod
    def smallest(cls, values: Array, errors: Array) -> Bracketed:
        top = cls.largest(-values, -errors)
        return cls(-top.value, -top.most, -top.least)

    @classmethod
    def range(cls, values: Array, errors: Array) -> Bracketed:
        return cls.largest(values, errors) - cls.smallest(values, errors)

    @classmethod
    def absolute(cls, value: float, errors: Array) -> Bracketed:
        return cls.range(np.array([value, 0]), np.array([errors, 0 * errors]))

    @classmethod
    def mean(cls, parts: list[Bracketed]) -> Bracketed:
        least = np.mean([part.least for part in parts], axis=0)
        most = np.mean([part.most for part in parts], axis=0)
        return cls(float(np.mean([part.value for part in parts])), least, most)

    def __sub__(self, other: Bracketed) -> Bracketed:
        return Bracketed(self.value - other.value, self.least - other.most, self.most - other.least)

    @property
    def error(self) -> float:
        return float(((self.least + self.most) / 2).std())

    def interval(self, level: float) -> tuple[float, float]:
        """It always holds the estimate, however biased that may be."""
        if np.isnan(self.value):
            return np.nan, np.nan
        tail = (1 - level) / 2
        over = max(float(np.quantile(self.most, 1 - tail)), 0)
        under = min(float(np.quantile(self.least, tail)), 0)
        return self.value - over, self.value - under

    @property
    def p_value(self) -> float:
        if not self.error > 0:
            return np.nan
        reached = self.most >= self.value if self.value > 0 else self.least <= self.value
        return min(1.0, 2 * (int(reached.sum()) + 1) / (len(reached) + 1))

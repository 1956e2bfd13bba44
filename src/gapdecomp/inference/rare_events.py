"""Intervals for an estimate that rests on rates with few events.

A rate of 22 in 22 has a standard error of zero, and among many groups some always come near that.
Zou and Donner's recovery of variances (MOVER) repairs it: on each side, a rate's share of the
squared half-width is raised to what Wilson's interval gives. For a difference, that is Newcombe's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import FEW_ERRORS
from gapdecomp.inference.intervals import critical_value, two_sided_p, wilson

MANY_EVENTS = 100  # of the rarer value, past which a rate's own standard error serves
_FURTHEST = 12.0  # standard errors; smaller p-values are not told apart
_HALVINGS = 40


class Proportion(NamedTuple):
    """A rate from ``size`` rows, and what it is multiplied by in the estimate."""

    coefficient: float
    value: float
    size: float

    @property
    def events(self) -> float:
        """How many rows have the rarer value."""
        return min(self.value, 1 - self.value) * self.size


class Guard(NamedTuple):
    """The rates within an estimate, and the values that it can take."""

    rates: tuple[Proportion, ...] = ()
    low: float = -np.inf
    high: float = np.inf

    @property
    def rare(self) -> list[Proportion]:
        return [rate for rate in self.rates if rate.events < MANY_EVENTS]


class RareEvents:
    """Intervals and p-values for several estimates at once, each with its guard."""

    def __init__(self, errors: Array, dfs: Array, guards: Sequence[Guard]) -> None:
        self._errors = errors
        self._dfs = dfs
        owned = [(owner, *rate) for owner, guard in enumerate(guards) for rate in guard.rare]
        owners, self._coefficients, self._rates, self._sizes = np.reshape(owned, (-1, 4)).T
        self._owners = owners.astype(np.intp)

    def reach(self, tails: float | Array, sides: float | Array) -> Array:
        """How far each interval extends, on the side of -1 or 1."""
        tails, sides, _ = np.broadcast_arrays(tails, sides, self._errors)
        critical = critical_value(self._dfs, tails)
        at, rates = self._owners, self._rates
        low, high = wilson(rates, self._sizes, self._dfs[at], tails[at])
        distance = np.where(sides[at] * self._coefficients > 0, high, low) - rates
        shortfall = distance**2 - critical[at] ** 2 * rates * (1 - rates) / self._sizes
        added = np.bincount(at, self._coefficients**2 * np.maximum(shortfall, 0), len(critical))
        return np.asarray(np.sqrt((critical * self._errors) ** 2 + added))

    def p_values(self, values: Array) -> Array:
        """The level at which each interval just reaches zero, by bisection."""
        short, beyond = np.zeros(len(values)), np.full(len(values), _FURTHEST)
        for _ in range(_HALVINGS):
            z = (short + beyond) / 2
            reaches = self.reach(special.ndtr(-z), -np.sign(values)) >= np.abs(values)
            short, beyond = np.where(reaches, short, z), np.where(reaches, z, beyond)
        return np.asarray(2 * special.ndtr(-short))


@dataclass(frozen=True)
class Guarded:
    """An estimate with its error, and the rates within it."""

    value: float
    error: float
    df: float
    rates: Sequence[Proportion] = ()

    def interval(self, level: float) -> tuple[float, float]:
        tail = (1 - level) / 2
        return self.value - self._reach(tail, -1), self.value + self._reach(tail, 1)

    @property
    def p_value(self) -> float:
        """The level at which the interval just reaches zero."""
        if not self.error and not self._rare:
            return np.nan
        if not self._rare or not self.value:
            return float(two_sided_p(np.divide(self.value, self.error or 1), self.df))

        def short_of_zero(z: float) -> float:
            return abs(self.value) - self._reach(special.ndtr(-z), -np.sign(self.value))

        if short_of_zero(_FURTHEST) > 0:
            return float(2 * special.ndtr(-_FURTHEST))
        return float(2 * special.ndtr(-optimize.brentq(short_of_zero, 0, _FURTHEST)))

    @property
    def error_at_zero(self) -> float:
        """The standard error that would give that p-value."""
        statistic = float(critical_value(self.df, self.p_value / 2)) if self._rare else 0.0
        if statistic < 1e-6:  # zero but for rounding, which says nothing of the error
            return self.error
        return max(self.error, abs(self.value) / statistic)

    @property
    def scarce(self) -> Guarded:
        """The same, guarded only against rates with hardly any events."""
        return replace(self, rates=[r for r in self.rates if round(r.events) < FEW_ERRORS])

    @property
    def safe_error(self) -> float:
        """For a symmetric interval: the error that spans the wider side of the 95% one.

        Only a rate with hardly any events raises it.
        """
        scarce = self.scarce
        if not scarce.rates or not self.error:
            return self.error
        reach = max(abs(end - self.value) for end in scarce.interval(0.95))
        return reach / float(critical_value(self.df, 0.025))

    @property
    def _rare(self) -> list[Proportion]:
        return [r for r in self.rates if r.events < MANY_EVENTS]

    def _reach(self, tail: float, side: float) -> float:
        critical = float(critical_value(self.df, tail))
        squared = (critical * self.error) ** 2
        for coefficient, value, size in self._rare:
            ends = wilson(np.array(value), np.array(size), self.df, tail)
            distance = float(ends[int(side * coefficient > 0)]) - value
            shortfall = distance**2 - critical**2 * value * (1 - value) / size
            squared += coefficient**2 * max(0.0, shortfall)
        return float(np.sqrt(squared))

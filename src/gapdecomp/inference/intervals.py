"""Intervals and p-values: from a t distribution, from draws, for few events and for many tests.

A rate of 22 in 22 has a standard error of zero, and among many groups some always come near that.
Zou and Donner's recovery of variances (MOVER) repairs it: on each side, a rate's share of the
squared half-width is raised to what Wilson's interval gives. For a difference, that is Newcombe's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gapdecomp._typing import Array

_TIED = 1e-10
MANY_EVENTS = 100  # of the rarer value, past which a rate's own standard error serves
_FURTHEST = 12.0  # standard errors; smaller p-values are not told apart
_HALVINGS = 40
Reach = Callable[[Any, Any], Array]  # from tails and sides to how far intervals extend


def critical_value(df: float | Array, tail: float | Array) -> Array:
    """The t that leaves ``tail`` above it. Infinite ``df`` means the normal distribution."""
    finite = np.minimum(df, 1e300)
    return np.where(np.isinf(df), -special.ndtri(tail), -special.stdtrit(finite, tail))


def two_sided_p(statistic: Array, df: float | Array) -> Array:
    low = -np.abs(statistic)
    return 2 * np.where(np.isinf(df), special.ndtr(low), special.stdtr(np.minimum(df, 1e300), low))


class Draws:
    """One estimate's bootstrap draws, for a percentile, basic or BCa ``interval``."""

    def __init__(self, draws: Array, estimate: float, interval: str, acceleration: float) -> None:
        if interval == "basic":
            draws = 2 * estimate - draws
        for tied in (estimate, 0):  # draws from counts often equal these, but for rounding
            draws = np.where(np.abs(draws - tied) < _TIED * draws.std(), tied, draws)
        self.values = draws
        self._corrected = interval == "bca"
        self._acceleration = acceleration
        self._bias = self._z(((draws < estimate).mean() + (draws <= estimate).mean()) / 2)

    def _z(self, shares: Any) -> Array:
        edge = 0.5 / len(self.values)
        return special.ndtri(np.clip(shares, edge, 1 - edge))

    def limits(self, tail: float) -> Array:
        levels = np.array([tail, 1 - tail])
        if self._corrected:
            z = self._bias + special.ndtri(levels)
            levels = special.ndtr(self._bias + z / np.maximum(1 - self._acceleration * z, 1e-12))
        return np.quantile(self.values, levels)

    @property
    def p_value(self) -> float:
        return self.two_sided(_level_of_zero(self.values), _level_of_zero(-self.values))

    def two_sided(self, below: float, above: float) -> float:
        floor = 1 / (len(self.values) + 1)
        below, above = max(below, floor), max(above, floor)
        if self._corrected:
            z = self._z([below, 1 - above]) - self._bias
            reached = special.ndtr(z / np.maximum(1 + self._acceleration * z, 1e-12) - self._bias)
            below, above = np.maximum([reached[0], 1 - reached[1]], floor)
        return min(1.0, 2 * min(below, above))


def _level_of_zero(draws: Array) -> float:
    """The highest level whose quantile is not above zero, interpolated as ``np.quantile`` does."""
    count = int((draws <= 0).sum())
    if count in (0, len(draws)):
        return count / len(draws)
    last = draws[draws <= 0].max()
    first = draws[draws > 0].min()
    return float((count - 1 - last / (first - last)) / (len(draws) - 1))


def wilson(rate: Array, size: Array, df: float | Array, tail: float | Array) -> tuple[Array, Array]:
    """Wilson's score interval for a rate that is as precise as one from ``size`` rows."""
    pull = critical_value(df, tail) ** 2 / size
    centre = (rate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1)


def adjust_p_values(p_values: Array, method: str) -> Array:
    """Holm's or Benjamini and Hochberg's adjustment, over the p-values that exist."""
    out = np.array(p_values, dtype=float)
    tested = np.flatnonzero(~np.isnan(out))
    if method == "none" or len(tested) < 2:
        return out
    # statsmodels collects garbage at every call, which takes a second in a large process.
    rising = tested[np.argsort(out[tested], kind="stable")]
    ranks = np.arange(1, len(rising) + 1)
    if method == "holm":
        adjusted = np.maximum.accumulate(out[rising] * ranks[::-1])
    else:
        adjusted = np.minimum.accumulate((out[rising] * len(rising) / ranks)[::-1])[::-1]
    out[rising] = np.minimum(adjusted, 1)
    return out


class Proportion(NamedTuple):
    """A rate from ``size`` rows, and what it is multiplied by in the estimate."""

    coefficient: float
    value: float
    size: float


class Guard(NamedTuple):
    """The rates within an estimate, and the values that it can take.

    Where some rows say nothing of it, the truth may lie as far as ``below`` or ``above`` from what
    is estimated, whatever the sampling error.
    """

    rates: tuple[Proportion, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    below: float = 0.0
    above: float = 0.0

    @property
    def rare(self) -> list[Proportion]:
        return [r for r in self.rates if min(r.value, 1 - r.value) * r.size < MANY_EVENTS]


def rare_rates(guards: Sequence[Guard]) -> Array:
    """The coefficients, values and sizes of the rare rates, each with a column for each guard."""
    rare = [guard.rare for guard in guards]
    padded = np.tile([0.0, 0.0, 1.0], (max(map(len, rare), default=0), len(rare), 1))
    for at, own in enumerate(rare):
        if own:
            padded[: len(own), at] = own
    return padded.transpose(2, 0, 1)


def reach(
    errors: Array, rare: Array, dfs: float | Array, tails: float | Array, sides: float | Array
) -> Array:
    """How far each interval extends, on the side of -1 or 1. ``rare`` is from ``rare_rates``."""
    coefficients, rates, sizes = rare
    critical = critical_value(dfs, tails)
    low, high = wilson(rates, sizes, dfs, tails)
    distance = np.where(sides * coefficients > 0, high, low) - rates
    shortfall = distance**2 - critical**2 * rates * (1 - rates) / sizes
    added = (coefficients**2 * np.maximum(shortfall, 0)).sum(axis=0)
    return np.sqrt((critical * errors) ** 2 + added)


def p_values_of(values: Array, reach: Reach) -> Array:
    """The level at which each interval just reaches zero, by bisection."""
    short, beyond = np.zeros(len(values)), np.full(len(values), _FURTHEST)
    for _ in range(_HALVINGS):
        z = (short + beyond) / 2
        reaches = reach(special.ndtr(-z), -np.sign(values)) >= np.abs(values)
        short, beyond = np.where(reaches, short, z), np.where(reaches, z, beyond)
    return 2 * special.ndtr(-short)

"""Intervals and p-values: from a t or normal distribution, from draws, and for many tests."""

from __future__ import annotations

import numpy as np
from scipy import special

from gapdecomp._typing import Array

_TIED = 1e-10


def critical_value(df: float | Array, tail: float) -> Array:
    """The t that leaves ``tail`` above it. Infinite ``df`` means the normal distribution."""
    finite = np.minimum(df, 1e300)
    return np.where(np.isinf(df), -special.ndtri(tail), -special.stdtrit(finite, tail))


def two_sided_p(statistic: Array, df: float | Array) -> Array:
    low = -np.abs(statistic)
    return 2 * np.where(np.isinf(df), special.ndtr(low), special.stdtr(np.minimum(df, 1e300), low))


def from_draws(
    draws: Array, estimate: float, interval: str, speed: float, tail: float, counted: bool
) -> tuple[float, float, float]:
    """An interval, and the p-value at which an interval of that type would just reach zero."""
    if interval == "basic":
        draws = 2 * estimate - draws
    for tied in (estimate, 0):  # draws from counts often equal these, but for rounding
        draws = np.where(np.abs(draws - tied) < _TIED * draws.std(), tied, draws)
    levels = np.array([tail, 1 - tail])
    floor = 1 / (len(draws) + 1)
    if counted:
        below, above = (((side <= 0).sum() + 1) * floor for side in (draws, -draws))
    else:
        below, above = (max(_level_of_zero(side), floor) for side in (draws, -draws))
    if interval == "bca":
        edge = 0.5 / len(draws)
        share = ((draws < estimate).mean() + (draws <= estimate).mean()) / 2
        bias = special.ndtri(np.clip(share, edge, 1 - edge))
        z = bias + special.ndtri(levels)
        levels = special.ndtr(bias + z / np.maximum(1 - speed * z, 1e-12))
        z = special.ndtri(np.clip([below, 1 - above], edge, 1 - edge)) - bias
        reached = special.ndtr(z / np.maximum(1 + speed * z, 1e-12) - bias)
        below, above = np.maximum([reached[0], 1 - reached[1]], floor)
    low, high = np.quantile(draws, levels)
    return low, high, min(1.0, 2 * min(below, above))


def _level_of_zero(draws: Array) -> float:
    """The highest level whose quantile is not above zero, interpolated as ``np.quantile`` does."""
    count = int((draws <= 0).sum())
    if count in (0, len(draws)):
        return count / len(draws)
    last = draws[draws <= 0].max()
    first = draws[draws > 0].min()
    return float((count - 1 - last / (first - last)) / (len(draws) - 1))


def wilson(rate: Array, size: Array, df: float | Array, tail: float) -> tuple[Array, Array]:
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

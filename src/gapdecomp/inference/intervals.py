"""Intervals and p-values: from a t or normal distribution, from draws, and for many tests."""

from __future__ import annotations

import numpy as np
from scipy import special

from gapdecomp._typing import Array


def critical_value(df: float | Array, tail: float) -> Array:
    """The t that leaves ``tail`` above it. Infinite ``df`` means the normal distribution."""
    finite = np.minimum(df, 1e300)
    return np.where(np.isinf(df), -special.ndtri(tail), -special.stdtrit(finite, tail))


def two_sided_p(statistic: Array, df: float | Array) -> Array:
    low = -np.abs(statistic)
    return 2 * np.where(np.isinf(df), special.ndtr(low), special.stdtr(np.minimum(df, 1e300), low))


def from_draws(
    draws: Array, estimate: float, interval: str, speed: float, tail: float
) -> tuple[float, float, float]:
    """An interval, and the p-value at which an interval of that type would just reach zero."""
    if interval == "basic":
        draws = 2 * estimate - draws
    levels = np.array([tail, 1 - tail])
    below, above = (((side).sum() + 1) / (len(draws) + 1) for side in (draws <= 0, draws >= 0))
    if interval == "bca":
        edge = 0.5 / len(draws)
        share = ((draws < estimate).mean() + (draws <= estimate).mean()) / 2
        bias = special.ndtri(np.clip(share, edge, 1 - edge))
        z = bias + special.ndtri(levels)
        levels = special.ndtr(bias + z / np.maximum(1 - speed * z, 1e-12))
        z = special.ndtri(np.clip([below, 1 - above], edge, 1 - edge)) - bias
        reached = special.ndtr(z / np.maximum(1 + speed * z, 1e-12) - bias)
        below, above = np.maximum([reached[0], 1 - reached[1]], 1 / (len(draws) + 1))
    low, high = np.quantile(draws, levels)
    return low, high, min(1.0, 2 * min(below, above))


def adjust_p_values(p_values: Array, method: str) -> Array:
    """Holm's or Benjamini and Hochberg's adjustment, over the p-values that exist."""
    from statsmodels.stats.multitest import multipletests

    out = np.array(p_values, dtype=float)
    if method != "none" and (tested := ~np.isnan(out)).sum() > 1:
        out[tested] = multipletests(out[tested], method={"bh": "fdr_bh"}.get(method, method))[1]
    return out

"""Named estimates with their uncertainty, and the intervals that follow from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.errors import Remarks
from gapdecomp.inputs import arguments


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates with an analytic covariance or with bootstrap draws.

    ``df`` is infinite for normal theory; it may also hold one value per estimate.
    """

    names: tuple[str, ...]
    values: Array
    covariance: Array
    df: float | Array = np.inf
    draws: Array | None = None
    interval: str = "normal"
    acceleration: Array | None = None

    def with_draws(
        self, draws: Array, interval: str, acceleration: Array | None = None
    ) -> Estimates:
        """The same estimates, with errors and intervals from ``draws``."""
        if np.isfinite(draws).all():
            spread = np.atleast_2d(np.cov(draws - self.values, rowvar=False))
        else:
            draws = np.where(np.isfinite(draws), draws, np.nan)
            spread = pd.DataFrame(draws).cov().to_numpy()
        return replace(
            self, covariance=spread, draws=draws, interval=interval, acceleration=acceleration
        )

    def as_ratio(self, name: str, denominators: Array, remarks: Remarks) -> Estimates:
        """Withhold a bootstrapped ratio's variance if its denominator's draws reach zero.

        The variance would then measure only how near to zero one draw happened to fall.
        """
        if name not in self.names or np.nanmin(denominators) * np.nanmax(denominators) > 0:
            return self
        remarks.note(
            f"{name} has no standard error, because its denominator changes sign between draws."
        )
        ratio = np.array(self.names) == name
        return replace(self, covariance=np.where(ratio | ratio[:, None], np.nan, self.covariance))

    def select(self, names: Sequence[str] | Mapping[str, str]) -> Estimates:
        """Some of the estimates; a mapping also renames them."""
        at = [self.names.index(name) for name in names]
        return Estimates(
            tuple(names.values() if isinstance(names, Mapping) else names),
            self.values[at],
            self.covariance[np.ix_(at, at)],
            self.df[at] if isinstance(self.df, np.ndarray) else self.df,
            None if self.draws is None else self.draws[:, at],
            self.interval,
            None if self.acceleration is None else self.acceleration[at],
        )

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row per estimate. One with no sampling error gets no statistic or p-value."""
        tail = (1 - arguments.number(level, "level", 0, 1)) / 2
        errors = np.sqrt(np.maximum(np.diag(self.covariance), 0))
        statistic = self.values / np.where(errors > 0, errors, np.nan)
        df = np.minimum(self.df, 1e300)
        half = errors * np.where(
            np.isinf(self.df), -special.ndtri(tail), -special.stdtrit(df, tail)
        )
        low, high = self.values - half, self.values + half
        p_value = 2 * np.where(
            np.isinf(self.df),
            special.ndtr(-np.abs(statistic)),
            special.stdtr(df, -np.abs(statistic)),
        )
        if self.draws is not None and self.interval != "normal":
            for i in np.flatnonzero((errors != 0) & (np.isfinite(self.draws).sum(axis=0) > 1)):
                draws = self.draws[:, i]
                speed = 0.0 if self.acceleration is None else self.acceleration[i]
                low[i], high[i], p_value[i] = _from_draws(
                    draws[~np.isnan(draws)], self.values[i], self.interval, speed, tail
                )
        return pd.DataFrame(
            {
                "term": list(self.names),
                "estimate": self.values,
                "std_error": errors,
                "statistic": statistic,
                "p_value": p_value,
                "conf_low": low,
                "conf_high": high,
            }
        )


def _from_draws(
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

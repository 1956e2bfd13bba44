"""Held-out estimates: each setting's effect, its difference in shares, and their product."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Influence, by_cluster
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.linear import independent
from gapdecomp.inference.regression import least_squares
from gapdecomp.inputs.rows import Rows

GAP = "gap"
FEWEST_UNITS = 5  # held-out rows, or clusters, on each side of a setting that is tested
_NORMAL_SCORES = np.linspace(-7, 7, 700)


def testable(rows: Rows, members: Array) -> Array:
    """Flag the settings with enough rows on each side, and that the others do not imply."""
    weights = rows.weights_or_ones
    enough = np.array([_units(rows, weights, inside) >= FEWEST_UNITS for inside in members], bool)
    design = np.column_stack([np.ones(len(rows)), rows.group, *members[enough]])
    enough[enough] = independent((design.T * weights) @ design)[2:]
    return enough


def _units(rows: Rows, weights: Array, inside: Array) -> float:
    """The effective number of rows, or of clusters, on a setting's thinner side."""
    sides = by_cluster(np.array([weights * inside, weights * ~inside]), rows.cluster_codes)
    return min(map(effective_count, sides))


def estimate_factors(rows: Rows, outcome: Array, members: Array) -> Estimates:
    """The ``gap``, then ``effect:j`` and ``difference:j`` for each row j of ``members``.

    The effects come from one regression on the group and all the settings.
    """
    by_group = np.column_stack([rows.group, np.ones(len(rows))])
    centred = outcome - outcome[0]  # so that an outcome that never varies has no error at all
    parts = [_Slopes.of(rows, centred, by_group, 1)]
    parts.append(_Slopes.of(rows, centred, np.column_stack([*members, by_group]), len(members)))
    parts += [_Slopes.of(rows, inside * 1.0, by_group, 1) for inside in members]
    names = [f"{kind}:{j}" for kind in ("effect", "difference") for j in range(len(members))]
    factor, df = Clustering.of(rows).correction(rows.weights)
    by_row = np.vstack([part.influence for part in parts])
    influence = Influence.of_rows(by_row, rows.keys).scaled(factor)
    variances = np.concatenate([part.variances for part in parts])
    return Estimates.from_influence(
        [GAP, *names],
        np.concatenate([part.values for part in parts]),
        influence,
        min(df, len(rows) - len(members) - 2.0),
        np.diag(np.maximum(variances - np.diag(influence.covariance()), 0)),
    )


@dataclass(frozen=True)
class _Slopes:
    """The first few slopes of a regression. Each variance is the robust or the pooled, if larger.

    A robust variance alone is near zero for a small setting that happens to hold no error, or no
    image of one group, and would confirm it.
    """

    values: Array
    influence: Array
    variances: Array

    @classmethod
    def of(cls, rows: Rows, y: Array, design: Array, count: int) -> _Slopes:
        fit = least_squares(
            y,
            design,
            ["a setting"] * design.shape[1],
            "HC3",
            weights=rows.weights,
            clusters=rows.cluster_codes,
            jackknife=Clustering.of(rows).jackknife,
        )
        values = fit.estimates.values
        root = np.sqrt(rows.weights_or_ones)
        pulls = np.linalg.pinv(design * root[:, None])[:count] * root
        pooled = _pooled(pulls, y - design @ values, rows.cluster_codes)
        robust = np.diag(fit.estimates.covariance)[:count]
        rounding = (1e-10 * np.ptp(y)) ** 2  # in a perfect fit, rounding must not pass for a slope
        variances = np.maximum(np.maximum(robust, pooled), rounding)
        return cls(values[:count], fit.influence[:count], variances)


def _pooled(pulls: Array, residuals: Array, clusters: Array | None) -> Array:
    """The variances of ``pulls @ y``, given one variance, and one covariance within clusters."""
    variance = np.mean(residuals**2)
    shared = 0.0
    if clusters is not None and (pairs := (np.bincount(clusters) ** 2).sum() - len(clusters)):
        products = (np.bincount(clusters, residuals) ** 2).sum() - residuals @ residuals
        shared = np.clip(products / pairs, 0, variance)
    by_unit = by_cluster(pulls, clusters).reshape(len(pulls), -1) if len(pulls) else pulls
    return np.asarray(
        (variance - shared) * (pulls**2).sum(axis=1) + shared * (by_unit**2).sum(axis=1)
    )


def contributions(factors: Estimates, names: Mapping[str, int]) -> Estimates:
    """The products of the factors, for settings given by name and number."""
    if not names:
        return factors.select([])
    return factors.derive(
        lambda given: {
            name: given[f"effect:{j}"] * given[f"difference:{j}"] for name, j in names.items()
        }
    )


def product_interval(pair: Estimates, level: float) -> tuple[float, float]:
    """Quantiles of the product of two estimates, each drawn about its value with its error.

    Unlike the delta method's, this interval is skewed as a product is, and so agrees closely
    with testing both factors.
    """
    first, second = pair.values
    error, other_error = pair.errors
    if error * other_error == 0:
        half = critical_value(pair.df, (1 - level) / 2) * abs(first * other_error + second * error)
        return float(first * second - half), float(first * second + half)
    df = float(pair.df)
    correlation = np.clip(pair.covariance[0, 1] / (error * other_error), -0.999, 0.999)
    steps = np.sign(_NORMAL_SCORES) * critical_value(df, special.ndtr(-np.abs(_NORMAL_SCORES)))
    density = np.exp(-(_NORMAL_SCORES**2) / 2)
    # In units of the two errors; given the first factor, the product is a scaled t.
    given = first / error + steps
    centres = given * (second / other_error + correlation * steps)
    spreads = np.maximum(np.abs(given) * np.sqrt(1 - correlation**2), 1e-300)
    reach = np.abs(centres).max() + np.abs(steps).max() * spreads.max()

    def below(value: float, share: float) -> float:
        shares = special.stdtr(df, (value - centres) / spreads)
        return float(np.average(shares, weights=density) - share)

    low, high = (
        optimize.brentq(below, -reach, reach, (share,), xtol=1e-7) * error * other_error
        for share in ((1 - level) / 2, (1 + level) / 2)
    )
    return low, high


def describe(rows: Rows, outcome: Array, inside: Array) -> pd.Series:
    """A setting's share of each group, and the mean outcome inside and outside it."""
    weights = rows.weights_or_ones
    return pd.Series(
        {
            "share_focal": np.average(inside, weights=weights * (rows.group == 1)),
            "share_reference": np.average(inside, weights=weights * (rows.group == 0)),
            "outcome_inside": np.average(outcome, weights=weights * inside),
            "outcome_outside": np.average(outcome, weights=weights * ~inside),
        }
    )

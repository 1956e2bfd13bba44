"""Held-out estimates: each setting's effect, its difference in shares, and their product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Influence, by_cluster
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.regression import least_squares
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows

GAP = "gap"
FEWEST_UNITS = 5  # held-out rows, or clusters, on each side of a setting that is tested
_FEW_EVENTS = 10
_NOTHING = 1e-8
_NORMAL_SCORES = np.linspace(-7, 7, 700)


def testable(rows: Rows, members: Array) -> Array:
    """Flag the settings with enough rows on each side, and more than one that sets each apart."""
    weights = rows.weights_or_ones
    design = np.column_stack([np.ones(len(rows)), rows.group])
    basis = np.linalg.qr(design * np.sqrt(weights)[:, None])[0]
    usable = np.zeros(len(members), bool)
    for j, inside in enumerate(members):
        sides = by_cluster(weights * np.array([inside, ~inside]), rows.cluster_codes)
        column = inside * np.sqrt(weights)
        new = column - basis @ (basis.T @ column)
        if (
            min(map(effective_count, sides)) >= FEWEST_UNITS
            and new @ new > _NOTHING * column @ column
        ):
            wider = np.column_stack([basis, new / np.linalg.norm(new)])
            if (wider**2).sum(axis=1).max() < 1 - _NOTHING:  # no row is fitted by itself
                basis, usable[j] = wider, True
    return usable


def estimate_factors(
    rows: Rows, outcome: Array, members: Array, nearness: Sequence[Array | None] = ()
) -> Estimates:
    """The ``gap``, then ``effect:j`` and ``difference:j`` for each row j of ``members``.

    An effect is from a regression on the group and all the settings. It also allows for the
    ``nearness`` of those found before it, or it would be credited with what their cuts missed.
    """
    by_group = np.column_stack([rows.group, np.ones(len(rows))])
    fits = [_slope(rows, outcome, by_group)]
    for j, inside in enumerate(members):
        earlier = (near for near in nearness[:j] if near is not None)
        design = np.column_stack([inside, *np.delete(members, j, 0), by_group, *earlier])
        fits.append(_slope(rows, outcome, design))
    fits += [_slope(rows, inside * 1.0, by_group) for inside in members]
    values, by_row, variances = map(np.array, zip(*fits, strict=True))
    names = [f"{kind}:{j}" for kind in ("effect", "difference") for j in range(len(members))]
    influence = Influence.of_rows(by_row, rows.keys)
    added = np.diag(np.maximum(variances - np.diag(influence.covariance()), 0))
    df = Clustering.of(rows).df(rows.weights)
    df = min(df, len(rows) - len(members) - 2.0)
    return Estimates.from_influence([GAP, *names], values, influence, df, added)


def _slope(rows: Rows, y: Array, design: Array) -> tuple[float, Array, float]:
    """The first column's slope, its influence values, and the larger of two variances.

    The robust variance alone is near zero for a small setting that happens to hold no error, or no
    image of one group, and would confirm it.
    """
    names, clusters = ["a setting"] * design.shape[1], rows.cluster_codes
    centred = y - y[0]  # so that an outcome that never varies has no slope at all
    fit = least_squares(centred, design, names, "HC3", weights=rows.weights, clusters=clusters)
    pulls = fit.pulls[0] * np.sqrt(rows.weights_or_ones)
    residuals = centred - design @ fit.estimates.values
    alike = _alike(residuals, clusters)
    pooled = np.mean(residuals**2) * _spread(pulls, alike, clusters)
    rounding = (1e-10 * np.ptp(y)) ** 2  # in a perfect fit, rounding must not pass for a slope
    robust = fit.estimates.errors[0] ** 2
    if is_binary(y):
        robust += _unseen(y, design[:, 0], pulls, alike, clusters)
    return fit.estimates.values[0], fit.influence[0].copy(), max(robust, pooled, rounding)


def _unseen(y: Array, inside: Array, pulls: Array, alike: float, clusters: Array | None) -> float:
    """What Agresti and Coull's two more of each value add, on a side with few of the rarer.

    A side's size is its effective one: a cluster whose rows are all alike counts once.
    """
    added = 0.0
    for side in (inside == 0, inside == 1):
        spread = _spread(pulls * side, alike, clusters)
        size, rate = np.abs(pulls[side]).sum() ** 2 / spread, y[side].mean()
        if min(rate, 1 - rate) * size < _FEW_EVENTS:
            eased = (rate * size + 2) / (size + 4)
            added += (eased * (1 - eased) - rate * (1 - rate)) * spread
    return added


def _alike(residuals: Array, clusters: Array | None) -> float:
    """The correlation of two rows of one cluster."""
    if clusters is None or not residuals.any():
        return 0.0
    pairs = (np.bincount(clusters) ** 2).sum() - len(clusters)
    products = (np.bincount(clusters, residuals) ** 2).sum() - residuals @ residuals
    return float(np.clip(products / max(pairs, 1) / np.mean(residuals**2), 0, 1))


def _spread(pulls: Array, alike: float, clusters: Array | None) -> float:
    """The variance of ``pulls @ y``, if y's is one and its rows are that ``alike`` in clusters."""
    [sums] = by_cluster(pulls[None], clusters)
    return float((1 - alike) * pulls @ pulls + alike * sums @ sums)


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

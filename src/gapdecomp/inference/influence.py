"""From influence values to covariances.

An influence matrix has one row per statistic and one column per observation, scaled so that a
statistic's error is the sum of its row.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gapdecomp._typing import Array

_STEP = 1e-100


def linearise(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """The value and Jacobian of a function that maps each row of its argument to a row.

    A complex step gives derivatives to rounding error, so an estimand is written only once.
    """
    jacobian = function(at + 1j * _STEP * np.eye(len(at))).imag.T / _STEP
    return function(at[None])[0], jacobian


def by_cluster(influence: Array, clusters: Array | None) -> Array:
    if clusters is None:
        return influence
    return np.array([np.bincount(clusters, row) for row in influence])


def covariance(
    influence: Array, clusters: Array | None, used: Array | None = None
) -> tuple[Array, float]:
    """The joint covariance and its degrees of freedom: K - 2 with K clusters, else infinite."""
    sums = by_cluster(influence, clusters)
    if clusters is None:
        return sums @ sums.T, np.inf
    count = len(np.unique(clusters if used is None else clusters[used]))
    return sums @ sums.T * count / max(count - 2, 1), float(max(count - 2, 1))


def acceleration(influence: Array, jacobian: Array, clusters: Array | None) -> Array:
    """The BCa interval's acceleration for each row of ``jacobian``."""
    sums, out = by_cluster(influence, clusters), np.zeros(len(jacobian))
    for i, gradient in enumerate(jacobian):
        values = gradient @ sums
        if (spread := values @ values) > 0:
            out[i] = ((values / np.sqrt(spread)) ** 3).sum() / 6
    return out

"""What the data say against the linear equations and their classical errors."""

from __future__ import annotations

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.mediation.system import System

LEVEL = 0.01
_TOO_NARROW = 1.1  # the ratio of robust to classical errors that costs 3 points of coverage
_FEWEST_FREE = 5
FIT_THE_INTERACTION = "Set interaction=True (--interaction on the command line)."


def _root(system: System) -> Array:
    return np.ones(len(system.matrix)) if system.weights is None else np.sqrt(system.weights)


def unequal_variances(system: System) -> bool:
    """Whether the rows that decide some path are clearly, and materially, the noisier ones."""
    root = _root(system)
    statistics = []
    for column, width in system.equations:
        q, r = np.linalg.qr(system.matrix[:, :width] * root[:, None])
        y = system.matrix[:, column] * root
        squares = (y - q @ (q.T @ y)) ** 2
        for pulls in (np.linalg.inv(r)[system.x :] @ q.T) ** 2:
            material = pulls @ squares > _TOO_NARROW**2 * pulls.sum() * squares.mean()
            correlation = np.corrcoef(pulls, squares)[0, 1] if material else 0.0
            statistics.append(np.sqrt(len(y)) * correlation)
    return bool(max(statistics) > -special.ndtri(LEVEL / len(statistics)))


def interacting(system: System) -> list[int]:
    """The mediators whose product with x clearly belongs in y's equation."""
    root = _root(system)
    if len(root) - system.y <= _FEWEST_FREE:
        return []
    q, _ = np.linalg.qr(system.matrix[:, : system.y] * root[:, None])
    y = system.matrix[:, system.y] * root
    y = y - q @ (q.T @ y)
    found = []
    for k in range(system.mediators):
        product = system.matrix[:, system.x] * system.matrix[:, system.x + 1 + k] * root
        new = product - q @ (q.T @ product)
        if new @ new > 1e-12 * (product @ product):
            p_value = _p_value(system, q, new / np.linalg.norm(new), y)
            if p_value < LEVEL / system.mediators:
                found.append(k)
    return found


def _p_value(system: System, q: Array, direction: Array, y: Array) -> float:
    """Of one further regressor, under the larger of its classical and its robust error."""
    slope = direction @ y
    residuals = y - slope * direction
    free = len(y) - system.y - 1
    leverage = (q * q).sum(axis=1) + direction**2
    values = direction * residuals / np.maximum(1 - leverage, 1e-8)
    covariance, df = system.clustering.covariance(values[None], system.weights)
    error = np.sqrt(max(covariance[0, 0], residuals @ residuals / free, 1e-300))
    return float(two_sided_p(slope / error, min(df, free)))

"""What the data say against the linear equations and their classical errors."""

from __future__ import annotations

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Cell, Weighting
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.inputs.rows import Rows
from gapdecomp.mediation.system import System

LEVEL = 0.01
_TOO_NARROW = 1.1  # the ratio of robust to classical errors that costs 3 points of coverage
_FEWEST_FREE = 5
FIT_THE_INTERACTION = "Set interaction=True (--interaction on the command line)."


def cell(rows: Rows, outcome: str, owner: str, chosen: Array, where: str = "") -> Cell:
    """Some rows whose size is to be checked. All the rows' clusters are counted elsewhere."""
    weighting = None if rows.weights is None else Weighting(rows.weights[chosen])
    clusters = None if rows.cluster_codes is None or chosen.all() else rows.cluster_codes[chosen]
    return Cell(owner, rows[outcome][chosen], where, weighting, clusters)


def unequal_variances(system: System) -> bool:
    """Whether the rows that decide some path are clearly, and materially, the noisier ones."""
    statistics = []
    for fit in system.fits(system.absorption()):
        squares = fit.residuals**2
        for pulls in fit.pulls**2:
            material = pulls @ squares > _TOO_NARROW**2 * pulls.sum() * squares.mean()
            correlation = np.corrcoef(pulls, squares)[0, 1] if material else 0.0
            statistics.append(np.sqrt(len(squares)) * correlation)
    return bool(max(statistics) > -special.ndtri(LEVEL / len(statistics)))


def interacting(system: System) -> list[int]:
    """The mediators whose product with x clearly belongs in y's equation."""
    root = system.root
    if len(root) - system.size <= _FEWEST_FREE:
        return []
    absorption = system.absorption()
    q, _, y = system.fits(absorption)[-1]
    leverage = absorption.leverage() + (q * q).sum(axis=1)
    found = []
    for k in range(system.mediators):
        product = system.matrix[:, system.x] * system.matrix[:, system.x + 1 + k]
        new = absorption.within(product) * root
        new -= q @ (q.T @ new)
        if new @ new > 1e-12 * np.sum((product * root) ** 2):
            p_value = _p_value(system, leverage, new / np.linalg.norm(new), y)
            if p_value < LEVEL / system.mediators:
                found.append(k)
    return found


def _p_value(system: System, leverage: Array, direction: Array, y: Array) -> float:
    """Of one further regressor, under the larger of its classical and its robust error."""
    slope = direction @ y
    residuals = y - slope * direction
    free = len(y) - system.size - 1
    values = direction * residuals / np.maximum(1 - leverage - direction**2, 1e-8)
    covariance, df = system.clustering.covariance(values[None], system.weights)
    error = np.sqrt(max(covariance[0, 0], residuals @ residuals / free, 1e-300))
    return float(two_sided_p(slope / error, min(df, free)))

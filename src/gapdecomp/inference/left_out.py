"""What a fitted regression would predict for a row if it had never seen that row, or its cluster.

Leaving a unit out moves the coefficients by about H⁻¹g, where H is the Hessian of the penalised
loss and g the unit's part of its gradient. The length of that step is the best for the quadratic
loss without the unit. For one row, or copies of one, that is exact in least squares, and one Newton
step in a logit (Pregibon 1981). It costs about as much as the fit, and needs no split into folds.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.inference.influence import without_share
from gapdecomp.inference.linear import Design

_STRIP_CELLS = 2**19


def own_parts(
    design: Design, inverse: Array, residuals: Array, variances: Array, members: Any = None
) -> Array:
    """How much of each row's linear predictor is owed to its own unit.

    ``inverse`` is H⁻¹. The ``residuals`` and ``variances`` are those of one copy of each row, times
    its weight in the fit. ``members`` is a sparse matrix of each cluster's copies of each row; a
    row that several clusters have gets the mean of their parts.
    """
    if members is None:
        spread = np.zeros(len(residuals))
        for rows, index in design.strips():
            x = design.matrix[rows]
            if residuals[rows].any():
                spread[rows] = np.einsum("ij,ij->i", x @ inverse[np.ix_(index, index)], x)
        return np.asarray(spread * residuals * without_share(spread * variances))

    totals = np.zeros(len(residuals))
    strip = members.indptr[:-1] * design.size // _STRIP_CELLS
    for start, stop in pairwise([*np.unique(strip, return_index=True)[1], len(strip)]):
        some = members[start:stop].tocoo()
        parts = _of_clusters(design, inverse, residuals, variances, some)
        np.add.at(totals, some.col, some.data * parts)
    return np.asarray(totals / members.sum(axis=0))


def _of_clusters(
    design: Design, inverse: Array, residuals: Array, variances: Array, members: Any
) -> Array:
    """The part of each pair of a cluster and a row."""
    cluster, rows, copies = members.row, members.col, members.data
    count, blocks = members.shape[0], len(design.blocks)
    block = np.searchsorted([own.stop for own in design.blocks], rows, "right")
    slot = cluster * blocks + block
    x, pulls = design.matrix[rows], copies * residuals[rows]
    adding = sparse.csc_array((pulls, slot, np.arange(len(x) + 1)), (count * blocks, len(x)))
    gradients = (adding @ x).reshape(count, -1)
    steps = gradients @ inverse[np.concatenate(design.index)]
    moved = np.einsum("ij,ij->i", x, steps[:, design.index].reshape(count * blocks, -1)[slot])
    whole = np.bincount(cluster, pulls * moved, count)
    own = np.bincount(cluster, copies * variances[rows] * moved**2, count)
    return np.asarray(moved * without_share(own / np.where(whole > 0, whole, 1))[cluster])

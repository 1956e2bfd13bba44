"""Every estimand without each cluster in turn, the models' predictions held fixed."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.distinct import Distinct
from gapdecomp.decomposition.estimands import Mean
from gapdecomp.decomposition.estimator import Estimator, Split
from gapdecomp.inference.influence import without_share
from gapdecomp.inference.moments import as_matrix, by_name

_GONE = 1e-12  # a mean that falls to this share of itself was the cluster's alone


def changes(estimator: Estimator, split: Split, values: Array) -> Array:
    """How much each cluster adds to each of the estimands, whose ``values`` these are."""
    sample = estimator.sample
    weights = sample.weighted(split.kept * sample.tally)
    potentials = {cell: split.moments.index(Mean("potential", *cell)) for cell in sample.cells}
    by_row = split.influence.copy()
    for (group, arm), line in potentials.items():
        rows = sample.groups[group]
        by_row[line, rows] = _on_mean(split.outcomes[arm].values[0, rows], weights[rows])
    first, second = (
        _left_out(estimator.distinct, rows, weights, by_row[:, rows]) for rows in sample.groups
    )
    by_cluster = np.add(first, second, out=first)

    # A potential outcome is a mean prediction plus a mean residual. The second has its own weights.
    inverse = weights / split.own_chances(sample, estimator.clip)
    for (group, arm), line in potentials.items():
        cell = sample.cells[group, arm]
        residuals = sample.outcome[cell] - split.outcomes[arm].values[0, cell]
        influence = _on_mean(residuals, inverse[cell])
        by_cluster[line] += _left_out(estimator.distinct, cell, inverse, influence)

    if split.corrections is not None:
        by_cluster += split.corrections.of_moments(split.moments, slice(by_cluster.shape[1]))
    means = split.means - by_cluster.T
    means[np.abs(means) < _GONE * np.abs(split.means)] = 0
    with np.errstate(all="ignore"):
        without = as_matrix(estimator.estimands.define(by_name(split.moments, means)))
    return np.asarray(np.nan_to_num(values - without).T)


def _on_mean(values: Array, weights: Array) -> Array:
    shares = weights / weights.sum()
    return np.asarray(shares * (values - shares @ values))


def _left_out(distinct: Distinct, rows: slice, weights: Array, influence: Array) -> Array:
    """From the influence of some ``rows`` on their weighted means, each cluster's whole part."""
    shares = distinct.by_cluster(weights[rows] / weights[rows].sum(), rows)
    return np.asarray(distinct.by_cluster(influence, rows) * without_share(shares))

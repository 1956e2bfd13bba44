"""Every estimand without each cluster in turn, the models' predictions held fixed."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import Mean
from gapdecomp.decomposition.estimator import Estimator, Split
from gapdecomp.inference.clusters import by_cluster
from gapdecomp.inference.moments import as_matrix, by_name

_GONE = 1e-12  # a mean that falls to this share of itself was the cluster's alone


def changes(estimator: Estimator, split: Split, values: Array) -> Array:
    """How much each cluster adds to each of the estimands, whose ``values`` these are."""
    sample = estimator.sample
    weights = sample.weighted(split.kept.astype(float))
    in_group = sample.clustering.in_means(sample.group, weights)
    by_row = split.influence * in_group
    for group, arm in sample.cells:
        line = by_row[split.moments.index(Mean("potential", group, arm))]
        rows = sample.groups[group]
        line[rows] = _on_mean(split.outcomes[arm].values[0, rows], weights[rows]) * in_group[rows]

    # A potential outcome is a mean prediction plus a mean residual. The second has its own weights.
    inverse = weights / split.own_chances(sample, estimator.clip)
    in_cell = sample.clustering.in_means(sample.cell_codes, inverse)
    for group, arm in sample.cells:
        line = by_row[split.moments.index(Mean("potential", group, arm))]
        cell = sample.cells[group, arm]
        residuals = sample.outcome[cell] - split.outcomes[arm].values[0, cell]
        line[cell] += _on_mean(residuals, inverse[cell]) * in_cell[cell]

    means = split.means - by_cluster(by_row, sample.clusters).T
    means[np.abs(means) < _GONE * np.abs(split.means)] = 0
    with np.errstate(all="ignore"):
        without = as_matrix(estimator.estimands.define(by_name(split.moments, means)))
    return np.asarray(np.nan_to_num(values - without).T)


def _on_mean(values: Array, weights: Array) -> Array:
    shares = weights / weights.sum()
    return np.asarray(shares * (values - shares @ values))

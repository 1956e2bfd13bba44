"""The one cluster correction: how far an estimate moves when a whole cluster is left out.

That jackknife holds when clusters differ in size. The sandwich, which only sums the rows'
influence values, is too small by the share of the fit that a large cluster decides.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.small_samples import effective_count

_ALONE = 1e-9  # a cluster that leaves less than this of a quantity decides it alone


def by_cluster(values: Array, clusters: Array | None) -> Array:
    if clusters is None:
        return values
    return np.array([np.bincount(clusters, row) for row in values])


def without_share(shares: Array) -> Array:
    """What multiplies the influence on a mean of clusters that hold these shares of its weight."""
    left = 1 - shares
    return np.where(left > _ALONE, 1 / np.maximum(left, _ALONE), 0)


@dataclass(frozen=True, eq=False)
class Clustering:
    """Each row's cluster, if there are any, and which correction applies."""

    codes: Array | None
    jackknife: bool

    @classmethod
    def of(cls, rows: Rows) -> Clustering:
        clustered = rows.clusters is not None
        return cls(rows.cluster_codes, clustered and rows.cluster_errors == "jackknife")

    def correction(self, weights: Array | None = None) -> tuple[float, float]:
        """The factor on a covariance, and its degrees of freedom, under the rows' weights."""
        if self.codes is None:
            return 1.0, np.inf
        sizes = np.bincount(self.codes, weights)
        count = np.count_nonzero(sizes)
        if count < 3:
            raise DataError(f"There are only {count} cluster(s); clustered errors need at least 3.")
        if self.jackknife:
            return 1.0, max(1.0, round(effective_count(sizes)) - 2.0)
        return count / (count - 2), float(count - 2)

    def covariance(self, values: Array, weights: Array | None = None) -> tuple[Array, float]:
        """The joint covariance of rows of influence values, and its degrees of freedom."""
        factor, df = self.correction(weights)
        sums = by_cluster(values, self.codes)
        return factor * sums @ sums.T, df

    def in_means(self, sets: Array, weights: Array | None = None) -> Array:
        """What multiplies each row's influence on the weighted mean of its own set of rows."""
        if self.codes is None or not self.jackknife:
            return np.ones(len(sets))
        sets = sets.astype(np.intp)
        pairs = self.codes * (sets.max() + 1) + sets
        totals = np.bincount(sets, weights)[sets]
        return without_share(np.bincount(pairs, weights)[pairs] / np.where(totals > 0, totals, 1))

    def in_regression(self, basis: Array, residuals: Array) -> Array:
        """Each row's residual from a fit without its cluster. ``basis`` has orthonormal columns."""
        if self.codes is None or not self.jackknife:
            return residuals
        order = np.argsort(self.codes, kind="stable")
        sizes = np.bincount(self.codes)[self.codes[order]]
        out = residuals.copy()
        for size in np.unique(sizes):
            rows = order[sizes == size].reshape(-1, size)
            directions, lengths, _ = np.linalg.svd(basis[rows], full_matrices=False)
            left = 1 - lengths**2
            growth = np.where(left > _ALONE, lengths**2 / np.maximum(left, _ALONE), 0)
            along = np.einsum("cij,ci->cj", directions, residuals[rows])
            out[rows] += np.einsum("cij,cj->ci", directions, growth * along)
        return out

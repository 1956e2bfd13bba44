"""Influence values, the covariances that follow from them, and the one cluster correction.

An influence matrix has one row per statistic and one column per observation, scaled so that a
statistic's error is the sum of its row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.keys import RowKeys, union


def by_cluster(values: Array, clusters: Array | None) -> Array:
    if clusters is None:
        return values
    return np.array([np.bincount(clusters, row) for row in values])


def cluster_correction(clusters: Array | None, used: Array | None = None) -> tuple[float, float]:
    """The factor on a covariance, and its degrees of freedom: K/(K - 2) and K - 2 with K clusters.

    Only clusters with a row that is ``used`` count.
    """
    if clusters is None:
        return 1.0, np.inf
    count = np.count_nonzero(np.bincount(clusters, used))
    if count < 3:
        raise DataError(f"There are only {count} cluster(s); clustered errors need at least 3.")
    return count / (count - 2), float(count - 2)


def covariance(values: Array, clusters: Array | None) -> tuple[Array, float]:
    """The corrected joint covariance of an influence matrix, and its degrees of freedom."""
    factor, df = cluster_correction(clusters)
    sums = by_cluster(values, clusters)
    return factor * sums @ sums.T, df


@dataclass(frozen=True, eq=False)
class Influence:
    """The influence matrix ``loadings @ basis``, with the keys of its columns.

    Many estimates are functions of a few means, so the factors are smaller than their product.
    """

    loadings: Array
    basis: Array
    keys: RowKeys

    @classmethod
    def of(cls, values: Array, keys: RowKeys) -> Influence:
        return cls(np.eye(len(values)), values, keys)

    @classmethod
    def join(cls, parts: Sequence[Influence]) -> Influence:
        """All the statistics over all the rows. A row has no influence on a part that lacks it."""
        keys, slots = union([part.keys for part in parts])
        blocks = []
        for part, at in zip(parts, slots, strict=True):
            block = np.zeros((len(part.basis), len(keys)))
            block[:, at] = part.basis
            blocks.append(block)
        return cls(linalg.block_diag(*(part.loadings for part in parts)), np.vstack(blocks), keys)

    @property
    def values(self) -> Array:
        return np.asarray(self.loadings @ self.basis)

    def transform(self, jacobian: Array) -> Influence:
        """The influence of functions of these statistics."""
        return replace(self, loadings=jacobian @ self.loadings)

    def corrected(self, used: Array | None = None) -> tuple[Influence, float]:
        """The values scaled by the cluster correction, and their degrees of freedom."""
        factor, df = cluster_correction(self.keys.cluster_codes, used)
        return replace(self, loadings=np.sqrt(factor) * self.loadings), df

    def covariance(self) -> Array:
        sums = by_cluster(self.basis, self.keys.cluster_codes)
        return np.asarray(self.loadings @ (sums @ sums.T) @ self.loadings.T)

    def perturbation(self, counts: Array) -> Array:
        """How the statistics move, to first order, under each row of resampling ``counts``."""
        return np.asarray(((counts - 1) @ self.basis.T) @ self.loadings.T)

    def acceleration(self) -> Array:
        """Each statistic's acceleration, for a BCa interval."""
        sums = by_cluster(self.basis, self.keys.cluster_codes)
        out = np.zeros(len(self.loadings))
        for i, loading in enumerate(self.loadings):
            values = loading @ sums
            spread = values @ values
            if spread > 0:
                out[i] = ((values / np.sqrt(spread)) ** 3).sum() / 6
        return out

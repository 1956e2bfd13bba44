"""Influence values, and the covariances that follow from them.

An influence matrix has one row per statistic and one column per independent unit: a cluster, or
without clusters a row of the data. It is scaled so that a statistic's error is the sum of its row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.inference.clusters import by_cluster
from gapdecomp.inputs.keys import RowKeys, union

_CHUNK_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Influence:
    """The influence matrix ``loadings @ basis``, with the keys of the rows behind its units.

    Many estimates are functions of a few means, so the factors are smaller than their product.
    """

    loadings: Array
    basis: Array
    keys: RowKeys

    @classmethod
    def of(cls, by_unit: Array, keys: RowKeys) -> Influence:
        return cls(np.eye(len(by_unit)), by_unit, keys)

    @classmethod
    def of_rows(cls, by_row: Array, keys: RowKeys) -> Influence:
        return cls.of(by_cluster(by_row, keys.cluster_codes), keys)

    @classmethod
    def join(cls, parts: Sequence[Influence]) -> Influence:
        """All the statistics over all the units. One has no influence on a part that lacks it."""
        keys, slots = union([part.keys for part in parts])
        blocks = []
        for part, at in zip(parts, slots, strict=True):
            block = np.zeros((len(part.basis), len(keys.first_rows)))
            block[:, keys.units[at[part.keys.first_rows]]] = part.basis
            blocks.append(block)
        return cls(linalg.block_diag(*(part.loadings for part in parts)), np.vstack(blocks), keys)

    @property
    def values(self) -> Array:
        return np.asarray(self.loadings @ self.basis)

    def transform(self, jacobian: Array) -> Influence:
        """The influence of functions of these statistics."""
        return replace(self, loadings=jacobian @ self.loadings)

    def scaled(self, factor: float) -> Influence:
        """The influence whose covariance is ``factor`` times this one's."""
        return replace(self, loadings=np.sqrt(factor) * self.loadings)

    def covariance(self) -> Array:
        return np.asarray(self.loadings @ (self.basis @ self.basis.T) @ self.loadings.T)

    def perturbation(self, counts: Array) -> Array:
        """How the statistics move, to first order, under each row of resampling ``counts``."""
        if self.keys.clusters is not None:
            counts = counts[:, self.keys.first_rows]
        return np.asarray(((counts - 1) @ self.basis.T) @ self.loadings.T)

    def acceleration(self) -> Array:
        """Each statistic's acceleration, for a BCa interval."""
        step = max(1, _CHUNK_CELLS // self.basis.shape[1])
        parts = []
        for start in range(0, len(self.loadings), step):
            values = self.loadings[start : start + step] @ self.basis
            length = np.linalg.norm(values, axis=1, keepdims=True)
            values /= np.where(length > 0, length, np.inf)
            parts.append(np.einsum("ij,ij,ij->i", values, values, values) / 6)
        return np.concatenate(parts)

"""Similarities and floors for every attribute, from sums over images and not over pairs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.geometry.pairs import median_cosine
from gapdecomp.inference.seeds import stream

MEASURES = (
    "similarity_reference",
    "similarity_focal",
    "floor_reference_pooled",
    "floor_focal_pooled",
    "floor_reference_balanced",
    "floor_focal_balanced",
)
_ATTRIBUTES_AT_ONCE = 48
_SMALL_CLUSTER = 64
_STRIP = 8192


@dataclass(frozen=True, eq=False)
class Gauge:
    """Unit vectors, and the settings by which their cells are measured."""

    vectors: Array
    clusters: Array | None
    statistic: str
    quantile: float
    held_out: bool
    seed: np.random.SeedSequence

    @cached_property
    def _neighbours(self) -> tuple[sparse.csr_array, list[Array]]:
        """Cosines within each small cluster as a sparse matrix, and the large clusters' rows."""
        assert self.clusters is not None
        order, sizes = np.argsort(self.clusters, kind="stable"), np.bincount(self.clusters)
        starts, large, entries = np.cumsum(sizes) - sizes, [], []
        for size in np.unique(sizes[sizes > 0]):
            members = order[starts[sizes == size, None] + np.arange(size)]
            if size > _SMALL_CLUSTER:
                large += list(members)
                continue
            for block in np.array_split(members, -(-members.size // _STRIP)):
                x = self.vectors[block]
                pairs = np.repeat(block, size, axis=1), np.tile(block, size)
                entries.append([part.ravel() for part in (x @ x.transpose(0, 2, 1), *pairs)])
        shape = (len(order), len(order))
        if not entries:
            return sparse.csr_array(shape, dtype=self.vectors.dtype), large
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, (rows, columns)), shape), large

    def _own(self, weights: Array) -> Array:
        """Each image's dot product with its own cluster's sum, for each row of ``weights``."""
        if self.clusters is None:
            return weights
        small, large = self._neighbours
        out = (small @ weights.T).T
        for rows in large:
            out[:, rows] = weights[:, rows] @ self.vectors[rows] @ self.vectors[rows].T
        return np.asarray(out)

    def measure(self, labels: Array, counts: Array | None = None) -> Array:
        """``MEASURES`` by attribute; NaN where a cell has fewer than two clusters.

        ``labels`` has a row per attribute: each image's group, or -1 if it lacks the attribute.
        ``counts`` says how often each image was resampled; its copies count as one cluster.
        """
        x, out = self.vectors, np.empty((len(labels), len(MEASURES)))
        counts = np.ones(len(x)) if counts is None else counts
        for start in range(0, len(labels), _ATTRIBUTES_AT_ONCE):
            block = labels[start : start + _ATTRIBUTES_AT_ONCE]
            weights = (
                (block[:, None] == np.arange(2, dtype=np.int8)[:, None]) * counts.astype(x.dtype)
            ).reshape(-1, len(x))
            sums = np.zeros((len(weights), x.shape[1]))
            for first in range(0, len(x), _STRIP):  # strips add up in double precision
                sums += weights[:, first : first + _STRIP] @ x[first : first + _STRIP]
            dots, own = sums.astype(x.dtype) @ x.T, self._own(weights)
            for j, groups in enumerate(block):
                rows, pair = np.flatnonzero((groups >= 0) & (counts > 0)), slice(2 * j, 2 * j + 2)
                parts = (
                    array[pair].take(rows, axis=1).astype(float) for array in (weights, dots, own)
                )
                with np.errstate(all="ignore"):
                    out[start + j] = self._attribute(
                        start + j, rows, sums[pair] @ sums[pair].T, *parts
                    )
        return out

    def _attribute(
        self, number: int, rows: Array, gram: Array, weights: Array, dots: Array, own: Array
    ) -> Array:
        """One attribute's measures. The last three arguments have a row per cell.

        With S_g a cell's sum and T_g the part of it from an image's own cluster, ``gram`` is S.S,
        ``dots`` is x.S and ``own`` is x.T, from which every other product follows.
        """
        units = rows if self.clusters is None else self.clusters[rows]

        def in_cluster(values: Array) -> Array:
            return values if self.clusters is None else np.bincount(units, values)[units]

        sizes, mates = weights.sum(axis=1), np.array([in_cluster(w) for w in weights])
        pairs = sizes**2 - (weights * mates).sum(axis=1)
        if not pairs.all():
            return np.full(len(MEASURES), np.nan)
        cells = [np.repeat(np.arange(len(rows)), w.astype(np.intp)) for w in weights]
        if self.statistic == "mean":
            out = list((np.diag(gram) - (weights * own).sum(axis=1)) / pairs)
        else:
            rng = stream(self.seed, number)
            out = [median_cosine(self.vectors, rows[cell], units[cell], rng) for cell in cells]

        products = {(g, h): gram[g, h] for g, h in ((0, 0), (0, 1), (1, 1))}
        remaining = sizes[:, None]
        if self.held_out:
            for g, h in products:
                shared = weights[g] * (dots[h] - own[h]) + weights[h] * dots[g]
                products[g, h] = gram[g, h] - in_cluster(shared)
            dots, remaining = dots - own, remaining - mates
        for ratio in (1.0, remaining[0] / remaining[1]):  # the focal sum's weight: pooled, balanced
            length = np.sqrt(products[0, 0] + ratio * (2 * products[0, 1] + ratio * products[1, 1]))
            cosines = (dots[0] + ratio * dots[1]) / length
            out += [floor(cosines[cell], self.quantile, self.held_out) for cell in cells]
        return np.array(out)


def floor(cosines: Array, quantile: float, unbiased: bool) -> float:
    """numpy's ``normal_unbiased`` or ``linear`` quantile, without its overhead on small cells."""
    size = len(cosines)
    position = (size + 0.25) * quantile - 0.625 if unbiased else (size - 1) * quantile
    return float(np.interp(position, np.arange(size), np.sort(cosines)))

"""Similarities and floors for every attribute, from sums over images and not over pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.geometry.pairs import median_cosine

REFERENCE, FOCAL = GROUPS = (0, 1)
CENTROIDS = ("pooled", "balanced")


class Measure(NamedTuple):
    """One group's similarity, or its floor under a centroid."""

    name: str
    group: int
    centroid: str | None = None


MEASURES = (
    *(Measure("similarity", group) for group in GROUPS),
    *(Measure("floor", group, centroid) for centroid in CENTROIDS for group in GROUPS),
)
_ATTRIBUTES_AT_ONCE = 48
_SMALL_CLUSTER = 64
_STRIP = 8192


@dataclass(frozen=True, eq=False)
class MeasuredImages:
    """Unit vectors, and the settings by which their cells are measured."""

    vectors: Array
    clusters: Array | None
    statistic: str
    quantile: float
    held_out: bool
    units: Array  # each image's cluster, or itself, numbered apart from the table's order

    @cached_property
    def _neighbours(self) -> tuple[sparse.csr_array, list[Array]]:
        """Cosines within each small cluster as a sparse matrix, and the large clusters' rows."""
        assert self.clusters is not None
        order = np.argsort(self.clusters, kind="stable")
        sizes = np.bincount(self.clusters)
        starts = np.cumsum(sizes) - sizes
        large = []
        entries = []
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

    def measure(
        self, labels: Array, counts: Array | None, done: Callable[[], object]
    ) -> dict[Measure, Array]:
        """Each of ``MEASURES`` by attribute; NaN where a cell has fewer than two clusters.

        ``labels`` has a row per attribute: each image's group, or -1 if it lacks the attribute.
        ``counts`` says how often each image was resampled; its copies count as one cluster.
        ``done`` is called after each attribute.
        """
        out = {measure: np.full(len(labels), np.nan) for measure in MEASURES}
        for number, cells in enumerate(self.cells(labels, counts)):
            with np.errstate(all="ignore"):
                for measure, value in self._attribute(cells).items():
                    out[measure][number] = value
            done()
        return out

    def cells(self, labels: Array, counts: Array | None = None) -> Iterator[CellSums]:
        """Each attribute's sums, computed for a block of attributes at a time."""
        x = self.vectors
        counts = np.ones(len(x)) if counts is None else counts
        groups = np.array(GROUPS, dtype=np.int8)[:, None]
        for start in range(0, len(labels), _ATTRIBUTES_AT_ONCE):
            block = labels[start : start + _ATTRIBUTES_AT_ONCE]
            weights = ((block[:, None] == groups) * counts.astype(x.dtype)).reshape(-1, len(x))
            sums = np.zeros((len(weights), x.shape[1]))
            for first in range(0, len(x), _STRIP):  # strips add up in double precision
                sums += weights[:, first : first + _STRIP] @ x[first : first + _STRIP]
            dots = sums.astype(x.dtype) @ x.T
            own = self._own(weights)
            for j, labelled in enumerate(block):
                rows = np.flatnonzero((labelled >= 0) & (counts > 0))
                cells = slice(len(GROUPS) * j, len(GROUPS) * (j + 1))
                yield CellSums(
                    rows=rows,
                    clusters=None if self.clusters is None else self.clusters[rows],
                    gram=sums[cells] @ sums[cells].T,
                    weights=weights[cells].take(rows, axis=1).astype(float),
                    dots=dots[cells].take(rows, axis=1).astype(float),
                    own=own[cells].take(rows, axis=1).astype(float),
                )

    def _attribute(self, sums: CellSums) -> dict[Measure, float]:
        if not sums.pairs.all():
            return {}
        members = [np.repeat(np.arange(len(sums.rows)), w.astype(np.intp)) for w in sums.weights]
        out = {}
        if self.statistic == "mean":
            similarities = list(sums.mean_cosines)
        else:
            cells = [sums.rows[own] for own in members]
            similarities = [median_cosine(self.vectors, rows, self.units[rows]) for rows in cells]
        for group in GROUPS:
            out[Measure("similarity", group)] = similarities[group]
        for centroid, cosines in sums.centroid_cosines(self.held_out).items():
            for group in GROUPS:
                value = floor(cosines[members[group]], self.quantile, self.held_out)
                out[Measure("floor", group, centroid)] = value
        return out


@dataclass(frozen=True, eq=False)
class CellSums:
    """One attribute's images. ``weights``, ``dots`` and ``own`` have a row per group.

    With S_g a cell's sum and T_g the part of it from an image's own cluster, ``gram`` is S.S,
    ``dots`` is x.S and ``own`` is x.T, from which every other product follows.
    """

    rows: Array
    clusters: Array | None
    gram: Array
    weights: Array
    dots: Array
    own: Array

    def in_cluster(self, values: Array) -> Array:
        """For each image, the sum of ``values`` over its cluster."""
        return (
            values if self.clusters is None else np.bincount(self.clusters, values)[self.clusters]
        )

    @cached_property
    def mates(self) -> Array:
        """For each cell and image, the cell's images in that image's cluster."""
        return np.array([self.in_cluster(weights) for weights in self.weights])

    @cached_property
    def pairs(self) -> Array:
        """Each cell's ordered pairs of images from different clusters."""
        return np.asarray(self.weights.sum(axis=1) ** 2 - (self.weights * self.mates).sum(axis=1))

    @property
    def mean_cosines(self) -> Array:
        return np.asarray((np.diag(self.gram) - (self.weights * self.own).sum(axis=1)) / self.pairs)

    def centroids(self, held_out: bool) -> dict[str, tuple[Array | float, Array]]:
        """Each centroid is (S_reference + ratio S_focal) / length: its ratio and its length.

        If ``held_out`` they have a value per image, and the sums lack that image's cluster.
        """
        products = {(g, h): self.gram[g, h] for g, h in combinations_with_replacement(GROUPS, 2)}
        sizes = self.weights.sum(axis=1, keepdims=True)
        if held_out:
            outside = self.dots - self.own
            for g, h in products:
                shared = self.weights[g] * outside[h] + self.weights[h] * self.dots[g]
                products[g, h] = self.gram[g, h] - self.in_cluster(shared)
            sizes = sizes - self.mates
        focal_weights = {"pooled": 1.0, "balanced": sizes[REFERENCE] / sizes[FOCAL]}
        out = {}
        for centroid, ratio in focal_weights.items():
            with_focal = 2 * products[REFERENCE, FOCAL] + ratio * products[FOCAL, FOCAL]
            out[centroid] = ratio, np.sqrt(products[REFERENCE, REFERENCE] + ratio * with_focal)
        return out

    def centroid_cosines(self, held_out: bool) -> dict[str, Array]:
        """Each image's cosine to each centroid; if ``held_out``, one built without its cluster."""
        dots = self.dots - self.own if held_out else self.dots
        return {
            centroid: (dots[REFERENCE] + ratio * dots[FOCAL]) / length
            for centroid, (ratio, length) in self.centroids(held_out).items()
        }


def floor(cosines: Array, quantile: float, unbiased: bool) -> float:
    """numpy's ``normal_unbiased`` or ``linear`` quantile, whose overhead would double the time of
    resampling images."""
    size = len(cosines)
    position = (size + 0.25) * quantile - 0.625 if unbiased else (size - 1) * quantile
    needed = min(size, int(position) + 2)
    lowest = np.sort(np.partition(cosines, needed - 1)[:needed])
    return float(np.interp(position, np.arange(needed), lowest))

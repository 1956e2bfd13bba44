"""How the table changes when one cluster is deleted, for every cluster at about one table's cost.

Mean similarities change exactly as if they were measured again. The jackknife of a quantile does
not settle as a cell grows, so medians and floors change as a mean of the neighbouring ranks does,
to first order.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.geometry.measures import CENTROIDS, GROUPS, CellSums, Measure, MeasuredImages
from gapdecomp.geometry.pairs import median_pulls
from gapdecomp.geometry.study import Study, with_gap

_RANK_ERRORS = 1.5  # a floor's neighbours lie within this many standard errors of its rank


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Changes come as flat arrays, with an entry for each cluster that each attribute has."""

    study: Study

    @cached_property
    def _present(self) -> list[tuple[Array, Array]]:
        """For each attribute, its clusters, and the position of one image of each."""
        units = self.study.units
        return [np.unique(units[row >= 0], return_index=True) for row in self.study.labels]

    @cached_property
    def attributes(self) -> Array:
        """Each entry's row of the table."""
        sizes = [len(clusters) for clusters, _ in self._present]
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def clusters(self) -> Array:
        """Each entry's cluster."""
        return np.concatenate([clusters for clusters, _ in self._present])

    @cached_property
    def count(self) -> int:
        """The clusters that have any of the attributes."""
        return int(np.count_nonzero(np.bincount(self.clusters)))

    def changes(self, column: str) -> Array:
        """The change in a similarity or floor column of the table, by entry."""
        return (self._floors if column.startswith("floor") else self._similarities)[column]

    def combined(self, slopes: Mapping[str, Array | float]) -> Array:
        """The change in a sum of columns, each with one slope or with a slope per attribute."""
        total = np.zeros(len(self.attributes))
        for column, slope in slopes.items():
            by_attribute = np.broadcast_to(slope, len(self.study.labels))
            total += by_attribute[self.attributes] * self.changes(column)
        return total

    def errors(self, column: str) -> Array:
        """About how large each attribute's standard error in a column is."""
        return np.sqrt(np.bincount(self.attributes, self.changes(column) ** 2))

    @cached_property
    def _similarities(self) -> dict[str, Array]:
        images = self.study.images
        changes = (_similarity_changes(images, sums) for sums in images.cells(self.study.labels))
        return with_gap(self._by_entry(changes), "similarity")

    @cached_property
    def _floors(self) -> dict[str, Array]:
        images = self.study.images
        cells = images.cells(self.study.labels)
        changes = self._by_entry(_floor_changes(images, sums) for sums in cells)
        columns: dict[str, Array] = {}
        for centroid in CENTROIDS:
            columns |= with_gap(changes, "floor", centroid)
        return columns

    def _by_entry(self, by_image: Iterator[dict[Measure, Array]]) -> dict[Measure, Array]:
        """The images of a cluster all carry its change, so one of them is kept."""
        parts: dict[Measure, list[Array]] = {}
        for (_, first), changes in zip(self._present, by_image, strict=True):
            for measure, values in changes.items():
                parts.setdefault(measure, []).append(values[first])
        return {measure: np.concatenate(values) for measure, values in parts.items()}


def _similarity_changes(images: MeasuredImages, sums: CellSums) -> dict[Measure, Array]:
    """A cell of two clusters has no pair left without one of them, and is given no change."""
    out = {}
    for group in GROUPS:
        inside = sums.weights[group] > 0
        partners = inside.sum() - sums.mates[group]
        if images.statistic == "mean":
            cosines = sums.dots[group] - sums.own[group]
            pulls = inside * (cosines - partners * sums.mean_cosines[group])
        else:
            pulls = np.zeros(len(inside))
            rows = sums.rows[inside]
            pulls[inside] = median_pulls(images.vectors, rows, images.units[rows])
        pairs_left = sums.pairs[group] / 2 - sums.mates[group] * partners
        change = -sums.in_cluster(pulls) / np.maximum(pairs_left, 1)
        out[Measure("similarity", group)] = np.where(pairs_left > 0, change, 0)
    return out


def _floor_changes(images: MeasuredImages, sums: CellSums) -> dict[Measure, Array]:
    """A deleted cluster leaves the ranking of its cell, and it moves the centroid."""
    x = images.vectors[sums.rows]
    in_sample = sums.centroid_cosines(False)
    held_out = sums.centroid_cosines(True)
    out = {}
    for centroid, (ratio, length) in sums.centroids(True).items():
        cosines = (held_out if images.held_out else in_sample)[centroid]
        for group in GROUPS:
            cell = np.flatnonzero(sums.weights[group])
            near = cell[_neighbours(cosines[cell], images.quantile)]
            shares = np.bincount(near, minlength=len(x)) / len(near)
            products = sums.weights * (x @ x[near].mean(axis=0))
            reference, focal = (row.sum() - sums.in_cluster(row) for row in products)
            after = (reference + ratio * focal) / length
            before = shares @ in_sample[centroid]
            # The deleted cluster's own images are no longer scored.
            own = sums.in_cluster(shares * (held_out[centroid] - in_sample[centroid]))
            ranking = _ranking_change(sums, group, cosines, near)
            out[Measure("floor", group, centroid)] = ranking + after - before - own
    return out


def _neighbours(cosines: Array, quantile: float) -> Array:
    """The positions of at least two cosines around the quantile, from the lowest."""
    size = len(cosines)
    rank = quantile * (size - 1)
    reach = max(1, _RANK_ERRORS * np.sqrt(size * quantile * (1 - quantile)))
    lowest = max(0, round(rank - reach))
    return np.argsort(cosines)[lowest : round(rank + reach) + 1]


def _ranking_change(sums: CellSums, group: int, cosines: Array, near: Array) -> Array:
    """A trimmed mean's influence values are the clipped cosines, over the share that it keeps."""
    inside = sums.weights[group]
    size = inside.sum()
    kept = (len(near) - 1) / size
    scores = np.clip(cosines, cosines[near[0]], cosines[near[-1]]) / kept
    pulls = inside * (scores - inside @ scores / size)
    return np.asarray(-sums.in_cluster(pulls) / (size - sums.mates[group]))

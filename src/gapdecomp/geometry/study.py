"""The dispersion table: as it is, without each cluster, resampled, shuffled, or with prototypes.

The jackknife deletes every cluster in turn at about one table's cost. Mean similarities change
exactly as if they were measured again. The jackknife of a quantile does not settle as a cell grows,
so medians and floors change as a mean of the neighbouring ranks does, to first order.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError, counted
from gapdecomp.geometry.measures import CENTROIDS, GROUPS, CellSums, MeasuredImages, Pairs, floor
from gapdecomp.inference.folds import fixed_stream

_SIMILARITY, *_FLOORS = ["similarity_{}", *(f"floor_{{}}_{centroid}" for centroid in CENTROIDS)]
_RANK_ERRORS = 1.5  # a floor's neighbours lie within this many standard errors of its rank
_FOLDS = 5
_STEPS = 50


@dataclass(frozen=True, eq=False)
class Study:
    images: MeasuredImages
    attributes: tuple[str, ...]
    labels: Array  # by attribute and image: the group, or -1 without the attribute
    group: Array
    typicality: Array | None  # given by the user, or None to compute it
    min_cell: int

    def __getstate__(self) -> dict[str, Any]:
        """Without the jackknife, which is large."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def table(
        self, counts: Array | None = None, done: Callable[[], object] = lambda: None
    ) -> pd.DataFrame:
        """Of images that were resampled ``counts`` times. ``done`` is called for each attribute."""
        sizes, measures = [], []
        for cells in self.images.cells(self.labels, counts):
            sizes.append(cells.weights.sum(axis=1))
            with np.errstate(all="ignore"):
                measures.append(cells.measures())
            done()
        reference, focal = np.array(sizes, int).T
        typicality = self.typicality
        if typicality is None:
            typicality = focal / (focal + reference) - np.average(self.group, weights=counts)
        about = {"attribute": self.attributes, "n_focal": focal, "n_reference": reference}
        columns = _with_gaps([_SIMILARITY, *_FLOORS], np.dstack(measures))
        return pd.DataFrame({**about, "typicality": typicality, **columns})

    def shuffled(self, rng: np.random.Generator, typicality: Array) -> Self:
        """Groups permuted between clusters, once for all attributes.

        A cluster's images of one group move together. An attribute that is then thin is left out.
        """
        present, slots = np.unique(2 * self.images.units + self.group, return_inverse=True)
        group = rng.permutation(present % 2)[slots].astype(np.int8)
        labels = np.where(self.labels >= 0, group, np.int8(-1))
        study = replace(self, labels=labels, group=group, typicality=typicality)
        return study.without_thin(("reference", "focal"))[0]

    def without_thin(self, groups: tuple[str, str]) -> tuple[Self, dict[str, str]]:
        """The attributes that can be measured, and the reason for each of the others."""
        reasons = {name: self._why_skip(j, groups) for j, name in enumerate(self.attributes)}
        kept = np.array([not why for why in reasons.values()])
        given = None if self.typicality is None else self.typicality[kept]
        names = tuple(compress(self.attributes, kept))
        study = replace(self, attributes=names, labels=self.labels[kept], typicality=given)
        return study, {name: why for name, why in reasons.items() if why}

    def _why_skip(self, attribute: int, groups: tuple[str, str]) -> str:
        clusters, least = self.images.clusters, max(self.min_cell, 2)
        for g, name in enumerate(groups):
            cell = self.labels[attribute] == g
            if (size := int(cell.sum())) < least:
                return f"{name} has {counted(size, 'image')}, under min_cell={least}"
            if clusters is not None and np.ptp(clusters[cell]) == 0:
                return f"{name} has only one cluster"
        unknown = self.typicality is not None and np.isnan(self.typicality[attribute])
        return "no typicality was given" if unknown else ""

    @cached_property
    def entries(self) -> Array:
        """For each cluster of each attribute, in three lines: the attribute, the cluster, and the
        place of one of its images among the attribute's."""
        clusters = self.images.clusters
        units = np.arange(len(self.group)) if clusters is None else clusters
        present = (np.unique(units[row >= 0], return_index=True) for row in self.labels)
        return np.hstack([[np.full(len(own), j), own, at] for j, (own, at) in enumerate(present)])

    def changes(self, column: str) -> Array:
        """How a similarity or floor column changes without each of the ``entries``."""
        return (self._floors if column.startswith("floor") else self._similarities)[column]

    @cached_property
    def _similarities(self) -> dict[str, Array]:
        return _with_gaps([_SIMILARITY], self._by_entry(_similarity_changes))

    @cached_property
    def _floors(self) -> dict[str, Array]:
        return _with_gaps(_FLOORS, self._by_entry(_floor_changes))

    def _by_entry(self, by_image: Callable[[CellSums], Array]) -> Array:
        """The images of a cluster all carry its change, so one of them is kept."""
        places = np.split(self.entries[2], np.cumsum(np.bincount(self.entries[0]))[:-1])
        each = zip(self.images.cells(self.labels), places, strict=True)
        return np.dstack([by_image(sums)[..., at] for sums, at in each])

    def prototypes(self, sizes: list[int]) -> pd.DataFrame:
        """Floors when an image is scored by the nearest prototype fitted without its fold."""
        images, records = self.images, []
        for name, labels in zip(self.attributes, self.labels, strict=True):
            rows = np.flatnonzero(labels >= 0)
            rows = rows[images.ordered(rows)]
            x, group = images.vectors[rows], labels[rows]
            units = np.unique(images.units[rows], return_inverse=True)[1]
            folds = fixed_stream().permutation(units.max() + 1)[units] % _FOLDS
            if len(rows) - np.bincount(folds).max() < max(sizes, default=0):
                raise IdentificationError(f"{name} has too few images for that k. Raise min_cell.")
            for k in sizes:
                cosines = np.empty(len(rows))
                for fold in np.unique(folds):
                    centres = _spherical_k_means(x[folds != fold], k, fixed_stream(k, fold))
                    cosines[folds == fold] = (x[folds == fold] @ centres.T).max(axis=1)
                zero, one = (floor(cosines[group == g], images.quantile, True) for g in GROUPS)
                records.append((name, k, one, zero, one - zero))
        columns = ["attribute", "k", "floor_focal", "floor_reference", "floor_gap"]
        return pd.DataFrame(records, columns=columns)


def _with_gaps(measures: list[str], values: Array) -> dict[str, Array]:
    """Each measure's three columns of the table, from ``values`` by measure and group."""
    return {
        measure.format(side): own
        for measure, (reference, focal) in zip(measures, values, strict=True)
        for side, own in {"focal": focal, "reference": reference, "gap": focal - reference}.items()
    }


def _similarity_changes(sums: CellSums) -> Array:
    """A cell of two clusters has no pair left without one of them, and is given no change."""
    images, out = sums.images, np.zeros((1, *sums.weights.shape))
    for group in GROUPS:
        inside = sums.weights[group] > 0
        partners = inside.sum() - sums.mates[group]
        if images.statistic == "mean":
            cosines = sums.dots[group] - sums.own[group]
            pulls = inside * (cosines - partners * sums.mean_cosines[group])
        else:
            pulls = np.zeros(len(inside))
            pulls[inside] = Pairs(images, sums.rows[inside]).pulls()
        pairs_left = sums.pairs[group] / 2 - sums.mates[group] * partners
        change = -sums.in_cluster(pulls) / np.maximum(pairs_left, 1)
        out[0, group] = np.where(pairs_left > 0, change, 0)
    return out


def _floor_changes(sums: CellSums) -> Array:
    """A deleted cluster leaves the ranking of its cell, and it moves the centroid."""
    images, out = sums.images, np.zeros((len(CENTROIDS), *sums.weights.shape))
    x = images.vectors[sums.rows]
    in_sample, held_out = sums.centroid_cosines(False), sums.centroid_cosines(True)
    for centroid, (ratio, length) in enumerate(sums.centroids(True)):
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
            out[centroid, group] = ranking + after - before - own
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


def _spherical_k_means(x: Array, k: int, rng: np.random.Generator) -> Array:
    from sklearn.cluster import kmeans_plusplus

    centres = kmeans_plusplus(x, k, random_state=int(rng.integers(2**31)))[0]
    previous = None
    for _ in range(_STEPS):
        nearest = (x @ centres.T).argmax(axis=1)
        if previous is not None and (nearest == previous).all():
            break
        sums = (nearest == np.arange(k)[:, None]).astype(x.dtype) @ x
        previous = nearest
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        np.divide(sums, lengths, out=centres, where=lengths > 0)
    return np.asarray(centres)

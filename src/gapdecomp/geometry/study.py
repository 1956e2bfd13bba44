"""The dispersion table; and its cells under resampled images, shuffled groups or k prototypes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.geometry.measures import CENTROIDS, FOCAL, REFERENCE, Measure, MeasuredImages, floor
from gapdecomp.geometry.pairs import in_order
from gapdecomp.inference.folds import fixed_stream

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

    @property
    def units(self) -> Array:
        """Each image's cluster, or without clusters its own number."""
        clusters = self.images.clusters
        return np.arange(len(self.group)) if clusters is None else clusters

    def table(
        self, counts: Array | None = None, done: Callable[[], object] = lambda: None
    ) -> pd.DataFrame:
        weights = np.ones(len(self.group)) if counts is None else counts
        focal = np.array([weights @ (row == FOCAL) for row in self.labels])
        reference = np.array([weights @ (row == REFERENCE) for row in self.labels])
        typicality = self.typicality
        if typicality is None:
            typicality = focal / (focal + reference) - weights @ self.group / weights.sum()
        measures = self.images.measure(self.labels, counts, done)
        columns = {
            "attribute": self.attributes,
            "n_focal": focal.astype(int),
            "n_reference": reference.astype(int),
            "typicality": typicality,
            **with_gap(measures, "similarity"),
        }
        for centroid in CENTROIDS:
            columns |= with_gap(measures, "floor", centroid)
        return pd.DataFrame(columns)

    def shuffled(self, rng: np.random.Generator, typicality: Array) -> Study:
        """Groups permuted between clusters, once for all attributes.

        Cells change size, and an attribute is left out if ``dispersion`` would now skip it.
        """
        group = permuted(self.group, self.images.units, rng).astype(np.int8)
        labels = np.where(self.labels >= 0, group, np.int8(-1))
        clusters = self.images.clusters
        kept = [
            number
            for number, row in enumerate(labels)
            if not why_skip(row, clusters, self.min_cell, ("reference", "focal"))
        ]
        names = tuple(self.attributes[number] for number in kept)
        return Study(self.images, names, labels[kept], group, typicality[kept], self.min_cell)


def why_skip(labels: Array, clusters: Array | None, min_cell: int, groups: tuple[str, str]) -> str:
    for g, name in enumerate(groups):
        if (size := np.count_nonzero(labels == g)) < max(min_cell, 2):
            return f"{name} has {size} image(s), under min_cell={max(min_cell, 2)}"
        if clusters is not None and np.ptp(clusters[labels == g]) == 0:
            return f"{name} has only one cluster"
    return ""


def permuted(group: Array, units: Array, rng: np.random.Generator) -> Array:
    """A cluster's images of one group move together."""
    present, slots = np.unique(2 * units + group, return_inverse=True)
    return np.asarray(rng.permutation(present % 2)[slots])


def with_gap(
    measures: dict[Measure, Array], name: str, centroid: str | None = None
) -> dict[str, Array]:
    """A measure's three columns of the table: each group's, and their gap."""
    focal = measures[Measure(name, FOCAL, centroid)]
    reference = measures[Measure(name, REFERENCE, centroid)]
    sides = {"focal": focal, "reference": reference, "gap": focal - reference}
    suffix = f"_{centroid}" if centroid else ""
    return {f"{name}_{side}{suffix}": values for side, values in sides.items()}


def spherical_k_means(x: Array, k: int, rng: np.random.Generator) -> Array:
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


def prototype_floors(study: Study, sizes: list[int]) -> pd.DataFrame:
    """Floors when an image is scored by the nearest prototype fitted without its fold."""
    images = study.images
    records = []
    for name, labels in zip(study.attributes, study.labels, strict=True):
        rows = np.flatnonzero(labels >= 0)
        rows = rows[in_order(images.vectors, rows, images.units[rows])]
        units = np.unique(images.units[rows], return_inverse=True)[1]
        x = images.vectors[rows]
        folds = fixed_stream().permutation(units.max() + 1)[units] % _FOLDS
        for k in sizes:
            cosines = np.empty(len(rows))
            for fold in np.unique(folds):
                held = folds == fold
                if (~held).sum() < k:
                    raise IdentificationError(
                        f"{name} has too few images for {k} prototypes. Raise min_cell."
                    )
                prototypes = spherical_k_means(x[~held], k, fixed_stream(k, fold))
                cosines[held] = (x[held] @ prototypes.T).max(axis=1)
            zero, one = (floor(cosines[labels[rows] == g], images.quantile, True) for g in (0, 1))
            records.append((name, k, one, zero, one - zero))
    return pd.DataFrame(
        records, columns=["attribute", "k", "floor_focal", "floor_reference", "floor_gap"]
    )

"""The dispersion table, and the same table under resampled images or shuffled groups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.geometry.measures import CENTROIDS, FOCAL, REFERENCE, Measure, MeasuredImages
from gapdecomp.inference.seeds import stream


@dataclass(frozen=True, eq=False)
class Study:
    images: MeasuredImages
    attributes: tuple[str, ...]
    labels: Array  # by attribute and image: the group, or -1 without the attribute
    group: Array
    typicality: Array | None  # given by the user, or None to compute it

    def table(self, counts: Array | None = None, labels: Array | None = None) -> pd.DataFrame:
        """With other ``labels``, the cells change and the typicality stays."""
        weights = np.ones(len(self.group)) if counts is None else counts
        focal = np.array([weights @ (row == FOCAL) for row in self.labels])
        reference = np.array([weights @ (row == REFERENCE) for row in self.labels])
        typicality = self.typicality
        if typicality is None:
            typicality = focal / (focal + reference) - weights @ self.group / weights.sum()
        measures = self.images.measure(self.labels if labels is None else labels, counts)
        columns = {
            "attribute": self.attributes,
            "n_focal": focal.astype(int),
            "n_reference": reference.astype(int),
            "typicality": typicality,
            **_with_gap(measures, "similarity"),
        }
        for centroid in CENTROIDS:
            columns |= _with_gap(measures, "floor", centroid)
        return pd.DataFrame(columns)

    def shuffled(self, seed: np.random.SeedSequence, number: int) -> pd.DataFrame:
        """The table with groups permuted within each attribute, by whole clusters."""
        rng = stream(seed, number)
        labels = self.labels.copy()
        clusters = self.images.clusters
        units = 2 * (np.arange(len(self.group)) if clusters is None else clusters) + self.group
        for row in labels:
            present, slots = np.unique(units[row >= 0], return_inverse=True)
            row[row >= 0] = rng.permutation(present % 2)[slots]
        return self.table(labels=labels)


def _with_gap(
    measures: dict[Measure, Array], name: str, centroid: str | None = None
) -> dict[str, Array]:
    focal = measures[Measure(name, FOCAL, centroid)]
    reference = measures[Measure(name, REFERENCE, centroid)]
    sides = {"focal": focal, "reference": reference, "gap": focal - reference}
    suffix = f"_{centroid}" if centroid else ""
    return {f"{name}_{side}{suffix}": values for side, values in sides.items()}

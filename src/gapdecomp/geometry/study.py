"""The dispersion table, and the same table under resampled images or shuffled groups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.geometry.measures import MEASURES, Gauge
from gapdecomp.inference.seeds import stream
from gapdecomp.mediation.system import System

CENTROIDS = ("pooled", "balanced")
VARIABLES = ["typicality", "similarity_gap", "floor_gap_pooled", "floor_gap_balanced"]


@dataclass(frozen=True, eq=False)
class Study:
    images: Gauge
    attributes: tuple[str, ...]
    labels: Array  # by attribute and image: the group, or -1 without the attribute
    group: Array
    typicality: Array | None  # given by the user, or None to compute it

    def table(self, counts: Array | None = None, labels: Array | None = None) -> pd.DataFrame:
        """With other ``labels``, the cells change and the typicality stays."""
        weights = np.ones(len(self.group)) if counts is None else counts
        reference, focal = (np.array([weights @ (row == g) for row in self.labels]) for g in (0, 1))
        typicality = self.typicality
        if typicality is None:
            typicality = focal / (focal + reference) - weights @ self.group / weights.sum()
        values = self.images.measure(self.labels if labels is None else labels, counts)
        measures = dict(zip(MEASURES, values.T, strict=True))
        columns = {
            "attribute": self.attributes,
            "n_focal": focal.astype(int),
            "n_reference": reference.astype(int),
            "typicality": typicality,
        }
        for pattern in ("similarity_{}", "floor_{}_pooled", "floor_{}_balanced"):
            one, zero, gap = (pattern.format(side) for side in ("focal", "reference", "gap"))
            columns |= {
                one: measures[one],
                zero: measures[zero],
                gap: measures[one] - measures[zero],
            }
        return pd.DataFrame(columns)

    def shuffled(self, seed: np.random.SeedSequence, number: int) -> pd.DataFrame:
        """The table with groups permuted within each attribute, by whole clusters."""
        rng, labels = stream(seed, number), self.labels.copy()
        clusters = self.images.clusters
        units = 2 * (np.arange(len(self.group)) if clusters is None else clusters) + self.group
        for row in labels:
            present, slots = np.unique(units[row >= 0], return_inverse=True)
            row[row >= 0] = rng.permutation(present % 2)[slots]
        return self.table(labels=labels)


def both_mediations(variables: Array, counts: Array) -> Array:
    """By replicate, mediation's six terms under the pooled and then the balanced centroid."""
    matrix = np.c_[np.ones(len(variables)), variables - variables.mean(axis=0)]
    return np.hstack([System(matrix[:, [0, 1, 2, last]], 1)(counts) for last in (3, 4)])


@dataclass(frozen=True)
class OverAttributes:
    variables: Array

    def __call__(self, counts: Array) -> Array:
        return both_mediations(self.variables, counts)


@dataclass(frozen=True)
class OverImages:
    study: Study

    def __call__(self, counts: Array) -> Array:
        tables = (self.study.table(row)[VARIABLES].to_numpy() for row in counts)
        ones = np.ones((1, len(self.study.attributes)))
        return np.vstack(
            [
                both_mediations(t, ones) if np.isfinite(t).all() else np.full(12, np.nan)
                for t in tables
            ]
        )

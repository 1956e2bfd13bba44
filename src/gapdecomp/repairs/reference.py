"""What a repair learns from reference images: their moments, and how to tell the groups apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.repairs.folds import deal

FOLDS = 5
STRIP = 8192  # rows at a time, so that no second copy of the vectors is made
_LEAST_SHRINKAGE = 0.01


@dataclass(frozen=True, eq=False)
class GroupMoments:
    """Sums of centred vectors, which add up over sets of rows."""

    counts: Array
    sums: Array
    products: Array

    @classmethod
    def of(cls, x: Array, centre: Array, groups: Array, count: int, at: Array) -> GroupMoments:
        sums = np.zeros((count, x.shape[1]))
        products = np.zeros((x.shape[1], x.shape[1]))
        for start in range(0, len(at), STRIP):
            rows = at[start : start + STRIP]
            strip = x[rows] - centre.astype(x.dtype)
            sums += (groups[rows] == np.arange(count)[:, None]).astype(x.dtype) @ strip
            products += strip.T @ strip
        return cls(np.bincount(groups[at], minlength=count), sums, products)

    @classmethod
    def total(cls, parts: list[GroupMoments]) -> GroupMoments:
        return cls(
            np.sum([part.counts for part in parts], axis=0),
            np.sum([part.sums for part in parts], axis=0),
            np.sum([part.products for part in parts], axis=0),
        )

    @property
    def means(self) -> Array:
        return np.asarray(self.sums / np.maximum(self.counts, 1)[:, None])

    def covariance(self, shrinkage: float) -> Array:
        """Within the groups, and drawn toward a sphere."""
        within = (self.products - self.sums.T @ self.means) / self.counts.sum()
        sphere = np.eye(len(within)) * max(np.trace(within) / len(within), 1e-12)
        return np.asarray((1 - shrinkage) * within + shrinkage * sphere)

    def discriminant(self) -> tuple[Array, Array]:
        """Weights and intercepts of each group's log density, less their mean over the groups."""
        dimension = len(self.products)
        shrinkage = max(_LEAST_SHRINKAGE, dimension / (dimension + self.counts.sum()))
        weights = linalg.solve(self.covariance(shrinkage), self.means.T, assume_a="pos")
        intercepts = -(self.means * weights.T).sum(axis=1) / 2
        return weights - weights.mean(axis=1, keepdims=True), intercepts - intercepts.mean()


@dataclass(frozen=True, eq=False)
class GroupModel:
    """``softmax(x @ weights + intercepts)`` is the probability of each group."""

    weights: Array
    intercepts: Array
    accuracy: float  # on held-out rows


@dataclass(frozen=True, eq=False)
class ReferenceImages:
    """Unit vectors, with each one's group and cluster as codes."""

    vectors: Array
    groups: Array
    units: Array
    seed: np.random.SeedSequence

    @cached_property
    def centre(self) -> Array:
        return np.asarray(self.vectors.mean(axis=0, dtype=float))

    @cached_property
    def _folds(self) -> Array:
        return deal(self.units, self.groups[None], FOLDS, np.random.default_rng(self.seed))

    @cached_property
    def _by_fold(self) -> list[GroupMoments]:
        count = self.groups.max() + 1
        rows = (np.flatnonzero(self._folds == fold) for fold in range(FOLDS))
        return [GroupMoments.of(self.vectors, self.centre, self.groups, count, at) for at in rows]

    @cached_property
    def moments(self) -> GroupMoments:
        return GroupMoments.total(self._by_fold)

    @property
    def means(self) -> Array:
        return np.asarray(self.centre + self.moments.means)

    @cached_property
    def radius(self) -> float:
        """The mean distance of an image from its own group's mean."""
        means = self.means
        total = 0.0
        for start in range(0, len(self.vectors), STRIP):
            rows = slice(start, start + STRIP)
            total += np.linalg.norm(self.vectors[rows] - means[self.groups[rows]], axis=1).sum()
        return float(total / len(self.vectors))

    @cached_property
    def model(self) -> GroupModel:
        """The discriminant, calibrated on scores from fits that did not see the image's cluster."""
        from sklearn.linear_model import LogisticRegression

        scores = np.empty((len(self.vectors), len(self.means)))
        for fold in range(FOLDS):
            others = GroupMoments.total(self._by_fold[:fold] + self._by_fold[fold + 1 :])
            weights, intercepts = self._uncentred(others)
            held = self._folds == fold
            scores[held] = self.vectors[held] @ weights.astype(self.vectors.dtype) + intercepts
        scale = scores.std() or 1.0
        calibration = LogisticRegression(C=100, max_iter=1000).fit(scores / scale, self.groups)
        slopes, offsets = calibration.coef_.T / scale, calibration.intercept_
        if len(offsets) == 1:  # for two groups, only the second one's log odds are given
            slopes, offsets = np.c_[0 * slopes, slopes], np.r_[0, offsets]
        accuracy = float(calibration.score(scores / scale, self.groups))
        weights, intercepts = self._uncentred(self.moments)
        return GroupModel(weights @ slopes, intercepts @ slopes + offsets, accuracy)

    def _uncentred(self, moments: GroupMoments) -> tuple[Array, Array]:
        weights, intercepts = moments.discriminant()
        return weights, intercepts - self.centre @ weights

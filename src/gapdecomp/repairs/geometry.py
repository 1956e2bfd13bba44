"""Maps of unit vectors that give every group the same centre and the same spread."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import softmax

from gapdecomp._typing import Array
from gapdecomp.inference.folds import assign_folds, fixed_stream
from gapdecomp.inputs.vectors import project_out, unit_rows

_FOLDS = 5
_STRIP = 8192  # rows at a time, so that no second copy of the vectors is made
_WHITENING = 0.1  # the covariance's power: 0.5 would whiten fully, and costs five points of AUC


@dataclass(frozen=True, eq=False)
class VectorMap:
    """x -> unit(centre + radius unit((x - q @ means) @ reshape)).

    q = softmax(x @ weights + intercepts) holds the image's probability of being in each group.
    """

    centre: Array
    radius: Array
    means: Array
    weights: Array
    intercepts: Array
    reshape: Array | None = None

    def __call__(self, vectors: Array, ids: Array | None = None) -> Array:
        """Unit vectors in single precision. ``ids`` name any vector that is unusable."""
        ids = np.arange(len(vectors)) if ids is None else ids
        out = np.empty(vectors.shape, np.float32)
        means = self.means.astype(np.float32)
        for rows in _strips(len(vectors)):
            x = unit_rows(vectors[rows], ids[rows])
            q = softmax(x @ self.weights + self.intercepts, axis=1)
            residuals = x.astype(np.float32) - q.astype(np.float32) @ means
            if self.reshape is not None:
                residuals = residuals @ self.reshape.astype(np.float32)
            lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
            residuals *= self.radius / np.maximum(lengths, 1e-12)
            residuals += self.centre
            out[rows] = unit_rows(residuals, ids[rows], np.float32)
        return out

    def remoteness(self, vectors: Array) -> float:
        """The mean distance to the nearest group's mean, as a multiple of the reference images'."""
        x = unit_rows(vectors[:: 1 + len(vectors) // _STRIP])
        squared = 1 + ((self.means**2).sum(axis=1) - 2 * x @ self.means.T).min(axis=1)
        return float(np.sqrt(np.maximum(squared, 0)).mean() / self.radius)


@dataclass(frozen=True, eq=False)
class ReferenceImages:
    """Unit vectors to learn from, with each one's group as a code, and its ``ranked_units``."""

    vectors: Array
    groups: Array
    units: Array

    @cached_property
    def centre(self) -> Array:
        return np.asarray(self.vectors.mean(axis=0, dtype=float))

    @cached_property
    def means(self) -> Array:
        return np.asarray(self.centre + self.moments()[0])

    @cached_property
    def radius(self) -> Array:
        """The mean distance of an image from its own group's mean."""
        x, groups = self.vectors, self.groups
        apart = (np.linalg.norm(x[at] - self.means[groups[at]], axis=1) for at in _strips(len(x)))
        return np.array(sum(map(np.sum, apart)) / len(x))

    @cached_property
    def group_model(self) -> tuple[Array, Array, float]:
        """The weights and intercepts of the groups' log odds, and their accuracy when held out.

        A linear discriminant is calibrated on scores from fits that did not see the cluster.
        """
        from sklearn.linear_model import LogisticRegression

        scores = np.empty((len(self.vectors), len(self.means)))
        for fold in range(_FOLDS):
            (weights, intercepts), held = self._discriminant(without=fold), self._folds == fold
            scores[held] = self.vectors[held] @ weights.astype(self.vectors.dtype) + intercepts
        scale = scores.std() or 1.0
        calibration = LogisticRegression(C=100, max_iter=1000).fit(scores / scale, self.groups)
        slopes, offsets = calibration.coef_.T / scale, calibration.intercept_
        if len(offsets) == 1:  # for two groups, only the second one's log odds are given
            slopes, offsets = np.c_[0 * slopes, slopes], np.r_[0, offsets]
        accuracy = float(calibration.score(scores / scale, self.groups))
        weights, intercepts = self._discriminant()
        return weights @ slopes, intercepts @ slopes + offsets, accuracy

    def _discriminant(self, without: int | None = None) -> tuple[Array, Array]:
        """Weights and intercepts of each group's log density, less their mean over the groups."""
        width, count = len(self.centre), (self._folds != without).sum()
        means, covariance = self.moments(max(0.01, width / (width + count)), without)
        weights = linalg.solve(covariance, means.T, assume_a="pos")
        intercepts = -(means * weights.T).sum(axis=1) / 2
        weights = weights - weights.mean(axis=1, keepdims=True)
        return weights, intercepts - intercepts.mean() - self.centre @ weights

    def moments(self, shrinkage: float = 0.0, without: int | None = None) -> tuple[Array, Array]:
        """The groups' centred means, and the covariance within them, drawn toward a sphere."""
        gram, k = self._grams[np.arange(_FOLDS) != without].sum(axis=0), self.groups.max() + 1
        counts, sums, products = gram.diagonal()[:k], gram[:k, k:], gram[k:, k:]
        means = sums / np.maximum(counts, 1)[:, None]
        within = (products - sums.T @ means) / counts.sum()
        sphere = np.eye(len(within)) * max(np.trace(within) / len(within), 1e-12)
        return means, (1 - shrinkage) * within + shrinkage * sphere

    @cached_property
    def _folds(self) -> Array:
        return assign_folds(self.units, self.groups, _FOLDS, fixed_stream(0))

    @cached_property
    def _grams(self) -> Array:
        """By fold, the cross products of the groups' indicators and the centred vectors."""
        indicators = np.eye(self.groups.max() + 1, dtype=self.vectors.dtype)
        width = len(indicators) + len(self.centre)
        grams = np.zeros((_FOLDS, width, width))
        for at in _strips(len(self.groups)):
            centred = self.vectors[at] - self.centre.astype(self.vectors.dtype)
            x = np.hstack([indicators[self.groups[at]], centred])
            grams += [own.T @ own for own in (x[self._folds[at] == k] for k in range(_FOLDS))]
        return grams


def recentred(images: ReferenceImages, reshape: Array | None = None) -> VectorMap:
    weights, intercepts, _ = images.group_model
    return VectorMap(images.centre, images.radius, images.means, weights, intercepts, reshape)


def tangent(images: ReferenceImages) -> VectorMap:
    return recentred(images, _without(images.centre[None]))


def whitened(images: ReferenceImages) -> VectorMap:
    variances, axes = np.linalg.eigh(images.moments(shrinkage=0.3)[1])
    damping = (axes * variances**-_WHITENING) @ axes.T
    return recentred(images, damping @ _without(images.centre[None]))


def projected(images: ReferenceImages) -> VectorMap:
    """Every image gets the groups' shares for its probabilities, so no group is inferred."""
    means, shares = images.means, np.log(np.bincount(images.groups))
    reshape = _without(means[1:] - means[0])
    return VectorMap(images.centre, images.radius, means, 0 * means.T, shares, reshape)


def _without(directions: Array) -> Array:
    return project_out(np.eye(directions.shape[1]), directions)


def _strips(count: int) -> list[slice]:
    return [slice(start, start + _STRIP) for start in range(0, count, _STRIP)]

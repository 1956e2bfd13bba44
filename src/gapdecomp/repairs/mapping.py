"""The map of a geometry repair, and how each method chooses it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import project_out, unit_rows
from gapdecomp.repairs.reference import STRIP, ReferenceImages

GEOMETRIES = ("geometry", "tangent", "whitened", "projection")
_WHITENING = 0.1  # the covariance's power: 0.5 would whiten fully, and costs five points of AUC
_SHRINKAGE = 0.3


@dataclass(frozen=True, eq=False)
class VectorMap:
    """x -> unit(centre + radius unit((x - q(x) @ means) @ reshape)), with q the groups' chances."""

    centre: Array
    radius: Array
    means: Array
    weights: Array
    intercepts: Array
    reshape: Array | None = None

    @classmethod
    def fit(cls, images: ReferenceImages, method: str) -> VectorMap:
        centre, radius = images.centre, np.array(images.radius)
        identity = np.eye(len(centre))
        if method == "projection":  # every image gets the groups' shares, so none is inferred
            without = project_out(identity, images.means[1:] - images.means[0])
            shares = np.log(images.moments.counts)
            return cls(centre, radius, images.means, 0 * images.means.T, shares, without)
        reshape = None if method == "geometry" else project_out(identity, centre[None])
        if method == "whitened":
            variances, axes = np.linalg.eigh(images.moments.covariance(_SHRINKAGE))
            reshape = (axes * variances**-_WHITENING) @ axes.T @ reshape
        model = images.model
        return cls(centre, radius, images.means, model.weights, model.intercepts, reshape)

    def remoteness(self, vectors: Array) -> float:
        """The mean distance to the nearest group's mean, as a multiple of the reference images'."""
        x = unit_rows(vectors[:: 1 + len(vectors) // STRIP])
        squared = 1 + ((self.means**2).sum(axis=1) - 2 * x @ self.means.T).min(axis=1)
        return float(np.sqrt(np.maximum(squared, 0)).mean() / self.radius)

    def __call__(self, vectors: Array, ids: Array | None = None) -> Array:
        """Unit vectors in single precision. ``ids`` name any vector that is unusable."""
        ids = np.arange(len(vectors)) if ids is None else ids
        out = np.empty(vectors.shape, np.float32)
        means = self.means.astype(np.float32)
        reshape = None if self.reshape is None else self.reshape.astype(np.float32)
        for start in range(0, len(vectors), STRIP):
            rows = slice(start, start + STRIP)
            x = unit_rows(vectors[rows], ids[rows])
            chances = softmax(x @ self.weights + self.intercepts, axis=1)
            residuals = x.astype(np.float32) - chances.astype(np.float32) @ means
            if reshape is not None:
                residuals = residuals @ reshape
            lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
            residuals *= self.radius / np.maximum(lengths, 1e-12)
            residuals += self.centre
            out[rows] = unit_rows(residuals, ids[rows], np.float32)
        return out

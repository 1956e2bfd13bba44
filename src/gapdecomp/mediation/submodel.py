"""One regression of a mediation, linear or logistic, as a function of row weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.linear import Design, independent, solve
from gapdecomp.inference.logistic import Logit, probabilities
from gapdecomp.inference.refits import Refits

_CERTAIN = 1e-7  # a row predicted this closely says nothing more about a logit's slopes
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Submodel:
    """A fitted regression. Its columns from ``x`` on are the paths; those before, covariates.

    A covariate may drop out of a replicate, or separate the response: the rows concerned then
    have no weight, or a probability of 0 or 1 whatever x is. A path must always be determined.
    """

    design: Design
    response: Array
    x: int
    logistic: bool
    weights: Array
    coefficients: Array

    @classmethod
    def fit(
        cls, matrix: Array, response: Array, x: int, weights: Array, *, logistic: bool
    ) -> Submodel:
        design = Design.plain(matrix)
        if logistic:
            coefficients = Logit.fit(design, response, weights).coefficients
        else:
            coefficients = _least_squares(design, response, weights[None])[0]
        return cls(design, response, x, logistic, weights, coefficients)

    def residuals(self, coefficients: Array) -> Array:
        """One row for each row of ``coefficients``."""
        if self.logistic:
            return np.asarray(self.response - probabilities(self.design, coefficients))
        return np.asarray(self.response - self.design.predict(coefficients))

    def _determined(self, weights: Array, coefficients: Array) -> Array:
        """Flag, for each replicate, the coefficients that its rows pin down."""
        if self.logistic:
            weights = weights * (np.abs(self.residuals(coefficients)) > _CERTAIN)
        return np.array([independent(gram) for gram in self.design.gram(weights, slice(None))])

    @property
    def determined(self) -> Array:
        return np.asarray(self._determined(self.weights[None], self.coefficients[None])[0])

    def require_paths(self, name: str, causes: str, remedy: str) -> None:
        if not (np.isfinite(self.coefficients).all() and self.determined[self.x :].all()):
            raise IdentificationError(
                f"Perfect separation: the logit of {name} has no finite slope for {causes}, "
                f"because {name} can be predicted without error in some or all rows. {remedy}"
            )

    def refit(self, weights: Array) -> Array:
        """Coefficients for each row of ``weights``, or NaN where a path is not determined."""
        if self.logistic:
            logit = Logit(self.design, self.response, self.coefficients)
            out = Refits(logit, np.ones(len(self.response)))(weights)
        else:
            out = _least_squares(self.design, self.response, weights)
        out[~self._determined(weights, out)[:, self.x :].all(axis=1)] = np.nan
        return out

    def linearised(self) -> tuple[Array, Array]:
        """The weights and residuals of the least-squares problem that the fit solves."""
        residuals = self.residuals(self.coefficients[None])[0]
        if not self.logistic:
            return self.weights, residuals
        variance = np.maximum(np.abs(residuals) * (1 - np.abs(residuals)), _LEAST_VARIANCE)
        return self.weights * variance, residuals / variance

    def influence(self, clustering: Clustering, *, leave_out: bool) -> Array:
        """Each row's influence on the coefficients; with ``leave_out``, as in HC3."""
        weights, residuals = self.linearised()
        root = np.sqrt(weights)
        kept = self.determined
        q, r = np.linalg.qr(self.design.matrix[:, kept] * root[:, None])
        residuals = residuals * root
        if leave_out:
            residuals /= np.maximum(1 - (q * q).sum(axis=1), 1e-8)
        out = np.zeros((len(kept), len(root)))
        out[kept] = (np.linalg.inv(r) @ q.T) * clustering.in_regression(q, residuals)
        return out


def _least_squares(design: Design, response: Array, weights: Array) -> Array:
    normal = design.gram(weights, slice(None))
    return solve(normal, design.sums(weights, response, slice(None)), target=normal)

"""Ridge multinomial logistic regression, for one or many sets of row weights.

Coefficients are by class and parameter, and sum to zero over the classes, so no class is a
reference. The design's penalty counts twice for each class: with two classes, that is ``Logit``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.left_out import own_parts
from gapdecomp.inference.linear import Design
from gapdecomp.inference.logistic import inverted, minimise

_TOLERANCE = 1e-11  # the squared distance from the optimum, in standard errors
_STEPS = 500
_FIRST_STEPS = (4, 16)  # the curvature is worked out afresh after each of these runs
_STRIP_CELLS = 2**16


@dataclass(frozen=True, eq=False)
class Multinomial:
    """A fitted model, and the starting point for refits under other weights."""

    design: Design
    outcome: Array  # each row's class, from 0. Every block of rows has every class.
    coefficients: Array
    counts: Array  # the weights of that fit

    @classmethod
    def fit(
        cls, design: Design, outcome: Array, counts: Array, start: Array | None = None
    ) -> Multinomial:
        """Fit under one set of weights. The coefficients are NaN if it does not converge."""
        if start is None:
            start = np.zeros((outcome.max() + 1, design.size))
            for block, index in zip(design.blocks, design.index, strict=True):
                start[:, index[0]] = np.log(np.bincount(outcome[block], counts[block]))
        model = cls(design, outcome, start - start.mean(axis=0), counts)
        for steps in (*_FIRST_STEPS, _STEPS):
            coefficients, converged = model._descend(counts[None], steps)
            model = replace(model, coefficients=coefficients[0])
            if converged[0]:
                return model
        return replace(model, coefficients=np.full(start.shape, np.nan))

    def refit(self, weights: Array) -> Array:
        """Coefficients for each row of ``weights``; NaN for one that does not converge."""
        coefficients, converged = self._descend(weights, _STEPS)
        coefficients[~converged] = np.nan
        return coefficients

    def probabilities(self, coefficients: Array, less: Array | float = 0.0) -> Array:
        """By replicate, class and row, from the scores ``less`` something."""
        scores = self.design.predict(coefficients.reshape(-1, self.design.size))
        scores = scores.reshape(*coefficients.shape[:2], -1)
        scores -= less
        return _softmax(scores)

    def own_parts(self, weights: Array | float, members: Any) -> Array:
        """Of each class's score, as in ``left_out``. ``weights`` are for one copy of each row.

        Each class takes its own step, as if its rows were a Poisson count.
        """
        parts = self.probabilities(self.coefficients[None])[0]
        for k, (p, inverse) in enumerate(zip(parts, self._inverses, strict=True)):
            residuals = weights * ((self.outcome == k) - p)
            parts[k] = own_parts(self.design, inverse, residuals, weights * p, members)
        return np.asarray(parts)

    def _descend(self, weights: Array, steps: int) -> tuple[Array, Array]:
        start = np.tile(self.coefficients.ravel(), (len(weights), 1))
        scale = weights.sum(axis=1, keepdims=True) / self.counts.sum()
        gradient = partial(self._gradients, weights)
        with np.errstate(all="ignore"):
            at, converged = minimise(
                gradient, start, lambda g: self._precondition(g) / scale, steps, _TOLERANCE
            )
        return at.reshape(len(at), *self.coefficients.shape), converged

    def _gradients(self, weights: Array, at: Array, replicates: Array) -> Array:
        design = self.design
        weights = weights[replicates]
        at = at.reshape(len(at), *self.coefficients.shape)
        gradient = np.zeros_like(at) if design.penalty is None else 2 * at @ design.penalty
        height = max(128, _STRIP_CELLS // (at.shape[0] * at.shape[1]))
        for block, index in zip(design.blocks, design.index, strict=True):
            own = at[..., index].reshape(-1, len(index))
            sums = np.zeros_like(own)
            for start in range(block.start, block.stop, height):
                rows = slice(start, min(start + height, block.stop))
                x = design.matrix[rows]
                work = _softmax((own @ x.T).reshape(*at.shape[:2], len(x)))
                work[:, self.outcome[rows], np.arange(len(x))] -= 1
                work *= weights[:, None, rows]
                sums += work.reshape(len(own), -1) @ x
            gradient[..., index] += sums.reshape(*at.shape[:2], -1)
        return gradient.reshape(len(at), -1)

    @cached_property
    def _inverses(self) -> Array:
        """By class. Centred, they invert the Hessian if the probabilities do not vary by row."""
        design = self.design
        fitted = self.probabilities(self.coefficients[None])[0]
        fitted *= self.counts
        curvatures = design.normal(fitted)
        if design.penalty is not None:
            curvatures += design.penalty
        return np.array([inverted(own) for own in curvatures])

    def _precondition(self, gradient: Array) -> Array:
        by_class = gradient.reshape(len(gradient), *self.coefficients.shape).swapaxes(0, 1)
        step = (by_class - by_class.mean(axis=0)) @ self._inverses
        return np.asarray((step - step.mean(axis=0)).swapaxes(0, 1).reshape(gradient.shape))


def _softmax(scores: Array) -> Array:
    """Probabilities in place of the scores, which are by replicate, class and row."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return scores

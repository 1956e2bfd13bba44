"""Ridge multinomial logistic regression, for one or many sets of row weights.

Coefficients are by class and parameter, and sum to zero over the classes, so no class is a
reference. The design's penalty counts twice for each class: with two classes, that is ``Logit``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.linear import Design
from gapdecomp.inference.quasi_newton import History, direction, remaining, remember, solver

_TOLERANCE = 1e-11  # the squared distance from the optimum, in standard errors
_STEPS = 500
_FIRST_STEPS = (4, 16)  # the curvature is worked out afresh after each of these runs
_HALVINGS = 40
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
        cls, design: Design, outcome: Array, counts: Array | None = None, start: Array | None = None
    ) -> Multinomial:
        """The fit with rows counted once, or as given. It is NaN if it does not converge."""
        counts = np.ones(len(outcome)) if counts is None else counts
        if start is None:
            start = np.zeros((outcome.max() + 1, design.size))
            for block, index in zip(design.blocks, design.index, strict=True):
                start[:, index[0]] = np.log(np.bincount(outcome[block], counts[block]))
        model = cls(design, outcome, start - start.mean(axis=0), counts)
        for steps in (*_FIRST_STEPS, _STEPS):
            coefficients, converged = model.descend(counts[None], steps)
            model = replace(model, coefficients=coefficients[0])
            if converged[0]:
                return model
        return replace(model, coefficients=np.full(start.shape, np.nan))

    def refit(self, weights: Array) -> Array:
        """Coefficients for each row of ``weights``; NaN for one that does not converge."""
        coefficients, converged = self.descend(weights, _STEPS)
        coefficients[~converged] = np.nan
        return coefficients

    def probabilities(self, coefficients: Array, rows: Array) -> Array:
        """By replicate, class and row, for some rows in rising order."""
        design = self.design
        parts = []
        for block, index in zip(design.blocks, design.index, strict=True):
            own = rows[(rows >= block.start) & (rows < block.stop)]
            scores = coefficients[..., index] @ design.matrix[own].T
            _softmax(scores)
            parts.append(scores)
        return np.concatenate(parts, axis=-1)

    def descend(self, weights: Array, steps: int) -> tuple[Array, Array]:
        """Damped quasi-Newton steps for all replicates together, and which of them converged."""
        count = len(weights)
        at = np.tile(self.coefficients.ravel(), (count, 1))
        scale = weights.sum(axis=1, keepdims=True) / self.counts.sum()
        converged = np.zeros(count, bool)
        last = np.zeros(count)
        history: History = []
        with np.errstate(all="ignore"):
            loss, gradient = self._evaluate(weights, at)
            for _ in range(steps):
                step = direction(gradient, history, lambda g: self._precondition(g) / scale)
                step[converged] = 0
                decrement = np.abs(np.einsum("ij,ij->i", step, gradient))
                converged |= remaining(decrement, last) < _TOLERANCE
                last = decrement
                moving = np.flatnonzero(~converged & np.isfinite(decrement))
                previous = gradient.copy()
                if len(moving):
                    self._shorten(weights, at, step, loss, gradient, moving)
                at += step
                if not len(moving):
                    break
                remember(history, step, gradient - previous)
        return at.reshape(count, *self.coefficients.shape), converged

    def _shorten(
        self, weights: Array, at: Array, step: Array, loss: Array, gradient: Array, rows: Array
    ) -> None:
        """Halve some rows' steps until they go downhill, and update their losses and gradients."""
        for _ in range(_HALVINGS):
            new_loss, gradient[rows] = self._evaluate(weights[rows], at[rows] + step[rows])
            better = new_loss <= loss[rows] * (1 + 1e-12)
            loss[rows[better]] = new_loss[better]
            rows = rows[~better]
            if not len(rows):
                return
            step[rows] /= 2
        step[rows] = np.nan

    def _evaluate(self, weights: Array, at: Array) -> tuple[Array, Array]:
        """Each replicate's penalised loss, and its gradient."""
        design = self.design
        at = at.reshape(len(at), *self.coefficients.shape)
        gradient = np.zeros_like(at) if design.penalty is None else 2 * at @ design.penalty
        loss = np.einsum("ijk,ijk->i", at, gradient) / 2
        height = max(128, _STRIP_CELLS // (at.shape[0] * at.shape[1]))
        for block, index in zip(design.blocks, design.index, strict=True):
            own = at[..., index].reshape(-1, len(index))
            sums = np.zeros_like(own)
            for start in range(block.start, block.stop, height):
                rows = slice(start, min(start + height, block.stop))
                x = design.matrix[rows]
                observed = (slice(None), self.outcome[rows], np.arange(len(x)))
                work = (own @ x.T).reshape(*at.shape[:2], len(x))
                chosen = work[observed]
                loss += np.einsum("ij,ij->i", weights[:, rows], _softmax(work) - chosen)
                work[observed] -= 1
                work *= weights[:, None, rows]
                sums += work.reshape(len(own), -1) @ x
            gradient[..., index] += sums.reshape(*at.shape[:2], -1)
        return loss, gradient.reshape(len(at), -1)

    @cached_property
    def _inverses(self) -> Array:
        """By class. Centred, they invert the Hessian if the probabilities do not vary by row."""
        design = self.design
        chances = self.probabilities(self.coefficients[None], np.arange(len(self.outcome)))[0]
        chances *= self.counts
        curvatures = design.assemble([design.gram(chances, block) for block in design.blocks])
        if design.penalty is not None:
            curvatures += design.penalty
        return np.array([solver(own)(np.eye(design.size)) for own in curvatures])

    def _precondition(self, gradient: Array) -> Array:
        by_class = gradient.reshape(len(gradient), *self.coefficients.shape).swapaxes(0, 1)
        step = (by_class - by_class.mean(axis=0)) @ self._inverses
        return np.asarray((step - step.mean(axis=0)).swapaxes(0, 1).reshape(gradient.shape))


def _softmax(scores: Array) -> Array:
    """Turn scores, by replicate, class and row, into probabilities. Returns the log divisors."""
    highest = scores.max(axis=1, keepdims=True)
    scores -= highest
    np.exp(scores, out=scores)
    total = scores.sum(axis=1, keepdims=True)
    scores /= total
    return np.asarray((highest + np.log(total))[:, 0])

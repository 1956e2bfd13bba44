"""Logistic regression for two classes or more, refitted under many sets of row weights at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.linear import Design, inverted, own_parts

# Tolerances are squared distances from the optimum, in standard errors.
_FOR_FITS, _FOR_REFITS, _FOR_CLASSES, _FOR_DRAWS = 1e-16, 1e-14, 1e-11, 1e-6
_MANY_ROWS = 4096
_MEMORY = 10
_HALVINGS = 80
_OVERSHOOT = 0.5  # how steeply a loss may rise at the end of a step, beside its fall at the start


def probabilities(design: Design, coefficients: Array, less: Array | float = 0.0) -> Array:
    """By replicate and row, from the log odds ``less`` something."""
    against = design.predict(-coefficients)
    against += less
    with np.errstate(over="ignore"):
        np.exp(against, out=against)
    against += 1
    return np.reciprocal(against, out=against)


@dataclass(frozen=True, eq=False)
class Logit:
    """A fit under ``weights``, from which refits start. The first column is a constant."""

    design: Design
    outcome: Array  # each row's class, from 0
    weights: Array
    coefficients: Array

    @classmethod
    def fit(
        cls, design: Design, outcome: Array, weights: Array, start: Array | None = None
    ) -> Self:
        """The coefficients are NaN if it does not converge."""
        if start is None:
            start = np.zeros((max(2, int(outcome.max()) + 1), design.size))
            for block, index in zip(design.blocks, design.index, strict=True):
                sizes = np.bincount(outcome[block].astype(np.intp), weights[block], len(start))
                start[:, index[0]] = np.log(np.maximum(sizes, 0.5))
            start = cls._identified(start)
        model = cls(design, outcome, weights.astype(float), start)
        for steps, tolerance in model._rounds:  # each works out the curvature afresh
            fits, converged = model._descend(model.weights[None], steps, tolerance)
            model = replace(model, coefficients=fits[0])
            if converged[0]:
                return model
        return replace(model, coefficients=np.full(start.shape, np.nan))

    def refit(self, weights: Array) -> Array:
        """Coefficients for each row of ``weights``. Any that is slow to converge is fitted alone.

        Bootstrap draws of a long, penalised design stop within 1e-3 standard errors of the optimum.
        Single precision is enough for that, and twice as quick.
        """
        design, outcome = self.design, self.outcome
        # Without a penalty, only a full descent shows whether a replicate is separated.
        drawn = len(weights) > 1 and len(outcome) > _MANY_ROWS and design.penalty is not None
        tolerance, precision = (_FOR_DRAWS, np.float32) if drawn else (_FOR_REFITS, np.float64)
        fits, converged = self._descend(weights.astype(precision), 60, tolerance)
        for at in np.flatnonzero(~converged):
            usable = np.isfinite(weights[at]).all()
            fits[at] = Logit.fit(design, outcome, weights[at]).coefficients if usable else np.nan
        return fits

    def predict(self, fits: Array, less: Array | float = 0.0) -> Sequence[Array]:
        """Each class's probability, by replicate and row, from the scores ``less`` something."""
        second = probabilities(self.design, fits, less)
        return [1 - second, second]

    @property
    def fitted(self) -> Array:
        return np.concatenate(self.predict(self.coefficients[None]))

    def own_parts(self, weights: Array, members: Any) -> Array:
        """Of the scores, as in ``linear.own_parts``. ``weights`` are for one copy of each row."""
        p = self.fitted[1]
        residuals, variances = weights * (self.outcome - p), weights * p * (1 - p)
        return own_parts(self.design, self._inverse, residuals, variances, members)

    @staticmethod
    def _identified(by_class: Array) -> Array:
        return by_class[1] - by_class[0]

    @property
    def _rounds(self) -> Sequence[tuple[int, float]]:
        """Each has the steps that cost about as much as a new Hessian."""
        return [(max(4, self.design.size // 25), _FOR_FITS)] * 100

    def _descend(self, weights: Array, steps: int, tolerance: float) -> tuple[Array, Array]:
        start = np.tile(self.coefficients.ravel(), (len(weights), 1))
        scale = weights.sum(axis=1, keepdims=True, dtype=float) / self.weights.sum()
        gradients = partial(self._gradients, weights)
        with np.errstate(all="ignore"):
            at, converged = _minimise(
                gradients, start, lambda g: self._precondition(g) / scale, steps, tolerance
            )
        return at.reshape(len(at), *self.coefficients.shape), converged

    def _gradients(self, weights: Array, at: Array, replicates: Array) -> Array:
        """Accurate even where probabilities near 0 or 1. The rows have the weights' precision."""
        design = self.design
        out = np.zeros_like(at) if design.penalty is None else at @ design.penalty
        for rows, index in design.strips(len(at)):
            x = design.matrix[rows].astype(weights.dtype, copy=False)
            signs = (2 * self.outcome[rows] - 1).astype(weights.dtype)
            work = at[:, index].astype(weights.dtype) @ x.T
            work *= signs
            np.exp(work, out=work)
            work += 1
            out[:, index] -= np.divide(weights[replicates, rows] * signs, work, out=work) @ x
        return out

    @cached_property
    def _inverse(self) -> Array:
        odds = np.exp(-np.abs(self.design.predict(self.coefficients[None])))
        return inverted(self.design.normal(self.weights * odds / (1 + odds) ** 2)[0])

    def _precondition(self, gradient: Array) -> Array:
        return gradient @ self._inverse


class Multinomial(Logit):
    """Coefficients are by class and parameter, and sum to zero over the classes.

    So no class is a reference. The penalty counts twice for each: with two, that is ``Logit``.
    """

    _rounds = ((4, _FOR_CLASSES), (16, _FOR_CLASSES), (500, _FOR_CLASSES))

    def refit(self, weights: Array) -> Array:
        fits, converged = self._descend(weights, *self._rounds[-1])
        fits[~converged] = np.nan
        return fits

    def predict(self, fits: Array, less: Array | float = 0.0) -> Sequence[Array]:
        scores = self.design.predict(fits.reshape(-1, self.design.size))
        scores = scores.reshape(*fits.shape[:2], -1)
        scores -= less
        return list(_softmax(scores).swapaxes(0, 1))

    def own_parts(self, weights: Array, members: Any) -> Array:
        """Each class takes its own step, as if its rows were a Poisson count."""
        parts = self.fitted
        for k, (p, inverse) in enumerate(zip(parts, self._inverse, strict=True)):
            residuals = weights * ((self.outcome == k) - p)
            parts[k] = own_parts(self.design, inverse, residuals, weights * p, members)
        return parts

    @staticmethod
    def _identified(by_class: Array) -> Array:
        return by_class - by_class.mean(axis=0)

    def _gradients(self, weights: Array, at: Array, replicates: Array) -> Array:
        design, shape = self.design, (len(at), len(self.coefficients), -1)
        at = at.reshape(-1, design.size)
        out = np.zeros_like(at) if design.penalty is None else 2 * at @ design.penalty
        for rows, index in design.strips(len(at)):
            x = design.matrix[rows]
            work = _softmax((at[:, index] @ x.T).reshape(shape))
            work[:, self.outcome[rows], np.arange(len(x))] -= 1
            work *= weights[replicates, None, rows]
            out[:, index] += work.reshape(len(at), -1) @ x
        return out.reshape(len(replicates), -1)

    @cached_property
    def _inverse(self) -> Array:
        """By class. Centred, they invert the Hessian if the probabilities do not vary by row."""
        penalty = 0 if self.design.penalty is None else self.design.penalty
        curvatures = self.design.normal(self.fitted * self.weights)
        return np.array([inverted(own + penalty) for own in curvatures])

    def _precondition(self, gradient: Array) -> Array:
        by_class = gradient.reshape(len(gradient), *self.coefficients.shape).swapaxes(0, 1)
        step = self._identified(self._identified(by_class) @ self._inverse)
        return step.swapaxes(0, 1).reshape(gradient.shape)


def _softmax(scores: Array) -> Array:
    """Probabilities in place of the scores, which are by replicate, class and row."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return scores


def _minimise(
    gradient_at: Callable[[Array, Array], Array],
    start: Array,
    precondition: Callable[[Array], Array],
    steps: int,
    tolerance: float,
) -> tuple[Array, Array]:
    """Limited-memory BFGS for convex losses, one to a row. Also flags those that converged.

    ``gradient_at`` takes some rows' points, and which rows those are. ``tolerance`` is for Newton's
    decrement g'H⁻¹g: the squared distance from the optimum, in standard errors.
    """
    at = start.copy()
    gradient = gradient_at(at, np.arange(len(at)))
    converged = np.zeros(len(at), bool)
    last = np.zeros(len(at))
    history: list[tuple[Array, ...]] = []
    for _ in range(steps):
        step = _direction(gradient, history, precondition)
        step[converged] = 0
        decrement = np.abs(_dot(step, gradient))
        # The step is expected to shrink the decrement, if 100 times less than the last one did.
        shrinkage = np.clip(100 * decrement / np.maximum(last, 1e-200), 1e-5, 1)
        converged |= decrement * shrinkage < tolerance
        last = decrement
        moving = rows = np.flatnonzero(~converged & np.isfinite(decrement))
        previous = gradient.copy()
        # A convex loss rises by at most its slope at the end of the step. Far from the optimum,
        # allowing a share of the decrement would let it rise without limit.
        allowed = np.minimum(_OVERSHOOT * decrement, at.shape[1])
        for _ in range(_HALVINGS):
            if not len(rows):
                break
            gradient[rows] = gradient_at(at[rows] + step[rows], rows)
            rows = rows[~(_dot(step, gradient) <= allowed)[rows]]
            step[rows] /= 2
        at += step
        if not len(moving):
            break
        curvature = _dot(step, gradient - previous)
        scale = 1 / np.where(curvature > 1e-200, curvature, np.inf)
        history = [*history[1 - _MEMORY :], (step, gradient - previous, scale)]
    return at, converged


def _direction(
    gradient: Array, history: list[tuple[Array, ...]], precondition: Callable[[Array], Array]
) -> Array:
    step = -gradient
    sizes = []
    for moved, change, scale in reversed(history):
        sizes.append(scale * _dot(moved, step))
        step -= sizes[-1][:, None] * change
    step = precondition(step)
    for (moved, change, scale), size in zip(history, reversed(sizes), strict=True):
        step += (size - scale * _dot(change, step))[:, None] * moved
    return step


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)

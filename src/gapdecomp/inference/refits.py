"""A fitted logit, refitted under many sets of row weights at once."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.fold_sums import Folds
from gapdecomp.inference.linear import MANY, Design
from gapdecomp.inference.logistic import Logit, hessian_at, probabilities
from gapdecomp.inference.quasi_newton import History, direction, remaining, remember, solver

# Tolerances are squared distances from the optimum, in standard errors.
_EXACT = 1e-14
_QUICK = 1e-6
_STEPS = 60
_SMALL = 48
_SINGLE_CONDITION = 1e6
_SINGLE_RANGE = 1e20
_LEVERAGE = 0.5  # the variance of a row's log odds, past which that row magnifies any error


class _Start(NamedTuple):
    """Each model's first guess, an approximate inverse Hessian, and how far the guess moved."""

    coefficients: Array
    precondition: Callable[[Array], Array]
    decrement: Array


@dataclass(frozen=True, eq=False)
class Refits:
    """``weights`` are those of ``logit`` itself, from which every refit starts."""

    logit: Logit
    weights: Array

    def __call__(self, weights: Array, folds: Folds | None = None, *, quick: bool = False) -> Array:
        """Coefficients for each row of ``weights``, and within it each fold.

        All models take quasi-Newton steps together; any that does not converge that way gets
        damped Newton steps of its own. Where it is safe, ``quick`` ones stop within a thousandth
        of a standard error, and sum over rows in single precision.
        """
        design = self.logit.design
        folds = folds or Folds.none(design)
        with np.errstate(all="ignore"):
            out = self._descend(weights, folds, quick and self._forgiving)
        for model in np.flatnonzero(np.isnan(out[:, 0])):
            own = folds.training(weights, int(model))
            if np.isfinite(own).all():
                out[model] = Logit.fit(design, self.logit.outcome, own).coefficients
        return out

    def _descend(self, weights: Array, folds: Folds, quick: bool) -> Array:
        design = folds.design
        observed = folds.sums(weights, self.logit.outcome)
        if quick:
            weights = weights.astype(np.float32)
            folds = replace(folds, design=self._in_single_precision)
        current, precondition, last = self._start(weights, folds, observed)
        out = np.full(current.shape, np.nan)
        pending = np.arange(len(current))
        history: History = []
        step = np.zeros_like(current)
        gradient = np.zeros_like(current)
        for iteration in range(_STEPS):
            previous = gradient
            gradient = np.zeros_like(gradient)
            gradient[pending] = _expected(folds, weights, current, pending) - observed[pending]
            if design.penalty is not None:
                gradient[pending] += current[pending] @ design.penalty
            if iteration:
                remember(history, step, gradient - previous)
            step = direction(gradient, history, precondition)
            decrement = np.abs(np.einsum("ij,ij->i", step, gradient))[pending]
            current += step
            done = remaining(decrement, last[pending]) < (_QUICK if quick else _EXACT)
            out[pending[done]] = current[pending[done]]
            last[pending] = decrement
            pending = pending[~done & np.isfinite(decrement)]
            if not len(pending):
                break
        return out

    def _start(self, weights: Array, folds: Folds, observed: Array) -> _Start:
        """A small model solves the cubic Taylor expansion of each loss; a large one stays put.

        The expansion costs no exponentials, and leaves one or two steps to take.
        """
        design = folds.design
        fitted = self.logit.coefficients
        scale = np.repeat(weights.sum(axis=1, keepdims=True), folds.count, axis=0)
        scale *= (1 - 1 / folds.count if folds.count > 1 else 1) / self.weights.sum()
        if design.narrow and design.size <= _SMALL and len(observed) >= MANY:
            p = self._fitted.astype(weights.dtype)
            hessian = folds.normal(weights * (p * (1 - p)))
            gradient = folds.sums(weights, p) - observed
            if design.penalty is not None:
                gradient += fitted @ design.penalty
            with suppress(np.linalg.LinAlgError):
                step, inverse, near = _cubic_step(gradient, hessian, self._third_derivatives, scale)
                moved = near * np.abs(np.einsum("ij,ij->i", step, gradient))
                return _Start(fitted + step, partial(_times, inverse), moved)
        return _Start(
            np.tile(fitted, (len(observed), 1)),
            lambda gradient: gradient @ self._inverse_hessian / scale,
            np.zeros(len(observed)),
        )

    @cached_property
    def _hessian(self) -> Array:
        return hessian_at(self.logit.design, self.weights, self.logit.coefficients)

    @cached_property
    def _inverse_hessian(self) -> Array:
        return solver(self._hessian)(np.eye(len(self._hessian)))

    @cached_property
    def _forgiving(self) -> bool:
        """Whether the columns are of ordinary sizes and far from collinear, with no far-out row."""
        design = self.logit.design
        inverse = self._inverse_hessian
        squares = np.diag(self._hessian)
        ordinary = (squares < _SINGLE_RANGE) & (squares > 1 / _SINGLE_RANGE)
        if not (ordinary.all() and (squares * np.diag(inverse)).max() < _SINGLE_CONDITION):
            return False
        for rows, index in design.strips(1):
            x = design.matrix[rows]
            if np.einsum("ij,ij->i", x @ inverse[np.ix_(index, index)], x).max() > _LEVERAGE:
                return False
        return True

    @cached_property
    def _in_single_precision(self) -> Design:
        return replace(self.logit.design, matrix=self.logit.design.matrix.astype(np.float32))

    @cached_property
    def _fitted(self) -> Array:
        return np.asarray(probabilities(self.logit.design, self.logit.coefficients[None])[0])

    @cached_property
    def _third_derivatives(self) -> Array:
        """How the Hessian changes with each coefficient."""
        design = self.logit.design
        p = self._fitted
        weights = design.predict(np.eye(design.size)) * (self.weights * p * (1 - p) * (1 - 2 * p))
        unpenalised = Design(design.matrix, design.blocks, design.index)
        return unpenalised.assemble([design.gram(weights, block) for block in design.blocks])


def _cubic_step(
    gradient: Array, hessian: Array, third: Array, scale: Array
) -> tuple[Array, Array, Array]:
    """The expansion's minimum, the inverse Hessian there, and whether it can be trusted."""
    inverse = np.linalg.inv(hessian)
    step = -_times(inverse, gradient)
    change = inverse @ np.tensordot(scale * step, third, 1)
    near = np.einsum("ijk,ikj->i", change, change) < 0.25  # the step changes the Hessian little
    for _ in range(2):
        bend = np.tensordot(near[:, None] * scale * step, third, 1)
        inverse = 2 * inverse - inverse @ (hessian + bend) @ inverse  # a Newton step of its own
        step -= _times(inverse, gradient + _times(hessian + bend / 2, step))
    return step, inverse, near


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _expected(folds: Folds, weights: Array, coefficients: Array, models: Array) -> Array:
    """Some models' column sums, weighted by their probabilities, in the weights' precision."""
    design = folds.design
    replicates, held_out = np.divmod(models, folds.count)
    negated = -coefficients[models].astype(weights.dtype)
    out = np.zeros(negated.shape)
    for rows, block, fold in folds.strips(len(models)):
        users = np.flatnonzero(held_out != fold)
        at = np.ix_(users, design.index[block])
        strip = design.matrix[rows]
        work = negated[at] @ strip.T
        np.exp(work, out=work)
        work += 1
        out[at] += np.divide(weights[:, rows][replicates[users]], work, out=work) @ strip
    return out

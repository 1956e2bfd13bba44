"""Logistic regression, run to full convergence, for one or many sets of row weights."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.linear import MANY, Design
from gapdecomp.inference.quasi_newton import History, direction, remaining, remember, solver

# Convergence is judged by the Newton decrement g'H⁻¹g: the squared distance from the optimum in
# standard errors.
_TOLERANCE = 1e-16
_REPLICATE_TOLERANCE = 1e-14
_MAX_STEPS = 300
_MAX_REPLICATE_STEPS = 60
_SMALL = 48


def probabilities(design: Design, coefficients: Array) -> Array:
    out = design.predict(-coefficients)
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    return np.asarray(np.reciprocal(out, out=out))


@dataclass(frozen=True, eq=False)
class Logit:
    """A fitted model, and the starting point for refits under other weights."""

    design: Design
    outcome: Array
    coefficients: Array

    @classmethod
    def fit(
        cls,
        design: Design,
        outcome: Array,
        weights: Array,
        start: Array | None = None,
        curvature: Array | None = None,
    ) -> Logit:
        """Fit under one set of weights. ``curvature`` is a first guess at the Hessian."""
        start = np.zeros(design.size) if start is None else start
        return cls(design, outcome, _newton(design, outcome, weights, start, curvature))

    @cached_property
    def _inverse_hessian(self) -> Array:
        hessian = _hessian(self.design, np.ones(len(self.outcome)), self.coefficients)
        return solver(hessian)(np.eye(len(hessian)))

    @cached_property
    def _fitted(self) -> Array:
        return np.asarray(probabilities(self.design, self.coefficients[None])[0])

    @cached_property
    def _third_derivatives(self) -> Array:
        """How the Hessian changes with each coefficient."""
        design = self.design
        p = self._fitted
        weights = design.predict(np.eye(design.size)) * (p * (1 - p) * (1 - 2 * p))
        return design.assemble([design.gram(weights, block) for block in design.blocks])

    def _start(self, weights: Array) -> tuple[Array, Callable[[Array], Array]]:
        """A first guess for each replicate, and an approximate inverse Hessian.

        A small model solves the cubic Taylor expansion of each replicate's loss, which costs no
        exponentials and leaves about two exact steps to take. A large one starts from this fit.
        """
        design = self.design
        p = self._fitted
        scale = weights.mean(axis=1, keepdims=True)
        if design.narrow and design.size <= _SMALL and len(weights) >= MANY:
            variances = weights * (p * (1 - p))
            hessian = design.assemble([design.gram(variances, block) for block in design.blocks])
            gradient = _sums(design, weights, p - self.outcome)
            if design.penalty is not None:
                gradient += self.coefficients @ design.penalty
            with suppress(np.linalg.LinAlgError):
                inverse = np.linalg.inv(hessian)
                step = -_times(inverse, gradient)
                # The expansion is trusted only where it changes the Hessian little.
                change = inverse @ np.tensordot(scale * step, self._third_derivatives, 1)
                near = np.einsum("ijk,ikj->i", change, change)[:, None] < 0.25
                for _ in range(2):
                    bend = np.tensordot(near * scale * step, self._third_derivatives, 1)
                    inverse = np.linalg.inv(hessian + bend)
                    step -= _times(inverse, gradient + _times(hessian + bend / 2, step))
                return self.coefficients + step, partial(_times, inverse)
        return np.tile(
            self.coefficients, (len(weights), 1)
        ), lambda gradient: gradient @ self._inverse_hessian / scale

    def refit(self, weights: Array) -> Array:
        """Coefficients for each row of ``weights``.

        All replicates take quasi-Newton steps together; any that does not converge that way
        gets damped Newton steps of its own.
        """
        design = self.design
        out = np.full((len(weights), self.design.size), np.nan)
        observed = _sums(design, weights, self.outcome)
        pending = np.arange(len(weights))
        history: History = []
        last = np.zeros(len(weights))
        with np.errstate(all="ignore"):
            current, precondition = self._start(weights)
            step = np.zeros_like(current)
            gradient = np.zeros_like(current)
            for iteration in range(_MAX_REPLICATE_STEPS):
                previous = gradient
                gradient = np.zeros_like(gradient)
                active = weights if len(pending) == len(weights) else weights[pending]
                gradient[pending] = _expected(design, active, current[pending]) - observed[pending]
                if design.penalty is not None:
                    gradient[pending] += current[pending] @ design.penalty
                if iteration:
                    remember(history, step, gradient - previous)
                step = direction(gradient, history, precondition)
                decrement = np.abs(np.einsum("ij,ij->i", step, gradient))[pending]
                current += step
                done = remaining(decrement, last[pending]) < _REPLICATE_TOLERANCE
                out[pending[done]] = current[pending[done]]
                last[pending] = decrement
                pending = pending[~done & np.isfinite(decrement)]
                if not len(pending):
                    break
        for i in np.flatnonzero(np.isnan(out[:, 0]) & np.isfinite(weights).all(axis=1)):
            out[i] = _newton(design, self.outcome, weights[i], np.zeros(design.size), None)
        return out


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _sums(design: Design, weights: Array, values: Array) -> Array:
    return design.collect([design.sums(weights, values, block) for block in design.blocks])


def _expected(design: Design, weights: Array, coefficients: Array) -> Array:
    """Column sums weighted by ``weights`` times the fitted probability."""
    out = np.zeros_like(coefficients)
    negated = -coefficients
    for rows, index in design.strips(len(weights)):
        strip = design.matrix[rows]
        work = negated[:, index] @ strip.T
        np.exp(work, out=work)
        work += 1
        out[:, index] += np.divide(weights[:, rows], work, out=work) @ strip
    return out


def _evaluate(design: Design, signs: Array, weights: Array, at: Array) -> tuple[float, Array]:
    """The penalised loss and its gradient, accurate even where probabilities near 0 or 1."""
    loss = 0.0
    gradient = np.zeros(design.size)
    for rows, index in design.strips(1):
        strip = design.matrix[rows]
        margin = np.maximum(signs[rows] * (strip @ at[index]), -700)
        odds = np.exp(-margin)
        loss += weights[rows] @ np.log1p(odds)
        gradient[index] -= (weights[rows] * signs[rows] * odds / (1 + odds)) @ strip
    if design.penalty is not None:
        pull = design.penalty @ at
        loss = loss + at @ pull / 2
        gradient = gradient + pull
    return loss, gradient


def _hessian(design: Design, weights: Array, at: Array) -> Array:
    odds = np.exp(-np.abs(design.predict(at[None])))
    variance = weights * odds / (1 + odds) ** 2
    return np.asarray(design.assemble([design.gram(variance, block) for block in design.blocks])[0])


def _newton(
    design: Design, outcome: Array, weights: Array, at: Array, curvature: Array | None
) -> Array:
    """Damped quasi-Newton steps; the Hessian is recomputed only when progress slows."""
    signs = 2 * outcome - 1
    precondition = solver(_hessian(design, weights, at) if curvature is None else curvature)
    loss, gradient = _evaluate(design, signs, weights, at)
    history: History = []
    last = 0.0
    age = 0
    for _ in range(_MAX_STEPS):
        step = direction(gradient[None], history, precondition)[0]
        # A Hessian costs about as much as one step per 25 coefficients.
        if (age := age + 1) > max(2, design.size // 25) and -step @ gradient > 0.1 * last:
            age = 0
            precondition = solver(_hessian(design, weights, at))
            history = []
            step = direction(gradient[None], history, precondition)[0]
        decrement = -step @ gradient
        if remaining(decrement, last) < _TOLERANCE:
            return np.asarray(at + step)
        last = decrement
        for _ in range(60):
            new_loss, new_gradient = _evaluate(design, signs, weights, at + step)
            if new_loss <= loss * (1 + 1e-12):
                break
            step = step / 2
        remember(history, step[None], (new_gradient - gradient)[None])
        at = at + step
        loss = new_loss
        gradient = new_gradient
    return at if last < _REPLICATE_TOLERANCE else np.full(design.size, np.nan)

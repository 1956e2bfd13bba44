"""Logistic regression, run to full convergence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.linear import Design
from gapdecomp.inference.quasi_newton import History, direction, remaining, remember, solver

# Convergence is judged by the Newton decrement g'H⁻¹g: the squared distance from the optimum in
# standard errors.
_TOLERANCE = 1e-16
_ACCEPTED = 1e-14  # if the steps run out
_MAX_STEPS = 300


def probabilities(design: Design, coefficients: Array) -> Array:
    return against(design.predict(-coefficients))


def against(log_odds: Array, *, quick: bool = False) -> Array:
    """Probabilities, in place of the log odds against them. ``quick`` ones have seven digits."""
    with np.errstate(over="ignore"):
        np.exp(log_odds, out=log_odds, dtype=np.float32 if quick else float)
    log_odds += 1
    return np.asarray(np.reciprocal(log_odds, out=log_odds))


@dataclass(frozen=True, eq=False)
class Logit:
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


def hessian_at(design: Design, weights: Array, at: Array) -> Array:
    odds = np.exp(-np.abs(design.predict(at[None])))
    variance = weights * odds / (1 + odds) ** 2
    return np.asarray(design.assemble([design.gram(variance, block) for block in design.blocks])[0])


def _newton(
    design: Design, outcome: Array, weights: Array, at: Array, curvature: Array | None
) -> Array:
    """Damped quasi-Newton steps; the Hessian is recomputed only when progress slows."""
    signs = 2 * outcome - 1
    precondition = solver(hessian_at(design, weights, at) if curvature is None else curvature)
    loss, gradient = _evaluate(design, signs, weights, at)
    history: History = []
    last = 0.0
    age = 0
    for _ in range(_MAX_STEPS):
        step = direction(gradient[None], history, precondition)[0]
        # A Hessian costs about as much as one step per 25 coefficients.
        if (age := age + 1) > max(2, design.size // 25) and -step @ gradient > 0.1 * last:
            age = 0
            precondition = solver(hessian_at(design, weights, at))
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
    return at if last < _ACCEPTED else np.full(design.size, np.nan)

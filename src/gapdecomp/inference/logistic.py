"""Logistic regression, and the descent that fits many such models at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.linear import Design, cholesky

_TOLERANCE = 1e-16
_HESSIANS = 100
_MEMORY = 10
_HALVINGS = 80
_OVERSHOOT = 0.5  # how steeply a loss may rise at the end of a step, beside its fall at the start


def probabilities(design: Design, coefficients: Array) -> Array:
    return against(design.predict(-coefficients))


def against(log_odds: Array) -> Array:
    """Probabilities, in place of the log odds against them."""
    with np.errstate(over="ignore"):
        np.exp(log_odds, out=log_odds)
    log_odds += 1
    return np.asarray(np.reciprocal(log_odds, out=log_odds))


@dataclass(frozen=True, eq=False)
class Logit:
    design: Design
    outcome: Array
    coefficients: Array

    @classmethod
    def fit(
        cls, design: Design, outcome: Array, weights: Array, start: Array | None = None
    ) -> Logit:
        """Fit under one set of weights. The coefficients are NaN if it does not converge."""
        at = np.zeros((1, design.size)) if start is None else start[None]
        gradient = partial(gradients, design, outcome, weights[None].astype(float))
        steps = max(4, design.size // 25)  # which cost about as much as a new Hessian
        for _ in range(_HESSIANS):
            precondition = partial(np.dot, b=inverted(hessian_at(design, weights, at[0])))
            with np.errstate(all="ignore"):
                at, converged = minimise(gradient, at, precondition, steps, _TOLERANCE)
            if converged[0]:
                return cls(design, outcome, at[0])
        return cls(design, outcome, np.full(design.size, np.nan))


def gradients(design: Design, outcome: Array, weights: Array, at: Array, models: Array) -> Array:
    """Of some models' penalised losses, accurately even where probabilities near 0 or 1.

    The work on the rows is in the precision of the ``weights``.
    """
    out = np.zeros_like(at) if design.penalty is None else at @ design.penalty
    for rows, index in design.strips(len(models)):
        x = design.matrix[rows].astype(weights.dtype, copy=False)
        signs = (2 * outcome[rows] - 1).astype(weights.dtype)
        work = at[:, index].astype(weights.dtype) @ x.T
        work *= signs
        np.exp(work, out=work)
        work += 1
        out[:, index] -= np.divide(weights[models, rows] * signs, work, out=work) @ x
    return out


def hessian_at(design: Design, weights: Array, at: Array) -> Array:
    odds = np.exp(-np.abs(design.predict(at[None])))
    variance = weights * odds / (1 + odds) ** 2
    return np.asarray(design.normal(variance)[0])


def inverted(hessian: Array) -> Array:
    """The inverse, damped just enough if the Hessian is singular."""
    squares = np.where(np.diag(hessian) > 0, np.diag(hessian), 1)
    for damping in (1e-14, 1e-10, 1e-6, 1.0):
        if (factor := cholesky(hessian + np.diag(damping * squares))) is not None:
            scale = np.diag(factor)
            root = np.linalg.inv(factor / scale[:, None]) / scale
            return np.asarray(root.T @ root)
    return np.full_like(hessian, np.nan)


def minimise(
    gradient_at: Callable[[Array, Array], Array],
    start: Array,
    precondition: Callable[[Array], Array],
    steps: int,
    tolerance: float,
    last: Array | float = 0.0,
) -> tuple[Array, Array]:
    """Limited-memory BFGS for convex losses, one to a row. Also flags those that converged.

    ``gradient_at`` takes some rows' points, and which rows those are. ``tolerance`` is for Newton's
    decrement g'H⁻¹g: the squared distance from the optimum, in standard errors. ``last`` is that of
    the step that led to the ``start``.
    """
    at = start.copy()
    gradient = gradient_at(at, np.arange(len(at)))
    converged = np.zeros(len(at), bool)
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
    return np.asarray(np.einsum("ij,ij->i", first, second))

"""A fitted logit, refitted under many sets of row weights at once."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.left_out import own_parts
from gapdecomp.inference.linear import MANY
from gapdecomp.inference.logistic import (
    Logit,
    gradients,
    hessian_at,
    inverted,
    minimise,
    probabilities,
)

_TOLERANCE = 1e-14
_FOR_DRAWS = 1e-6
_MANY_ROWS = 4096
_STEPS = 60
_SMALL = 48


@dataclass(frozen=True, eq=False)
class Refits:
    """``weights`` are those of ``logit`` itself, from which every refit starts."""

    logit: Logit
    weights: Array

    def __call__(self, weights: Array) -> Array:
        """Coefficients for each row of ``weights``.

        All models descend together. Any that does not converge that way is fitted on its own.
        Bootstrap draws of a long, penalised design stop within 1e-3 standard errors of the optimum.
        Single precision is enough for that, and twice as quick.
        """
        design, outcome = self.logit.design, self.logit.outcome
        # Without a penalty, only a full descent shows whether a replicate is separated.
        drawn = len(weights) > 1 and len(outcome) > _MANY_ROWS and design.penalty is not None
        tolerance, precision = (_FOR_DRAWS, np.float32) if drawn else (_TOLERANCE, np.float64)
        gradient = partial(gradients, design, outcome, weights.astype(precision))
        with np.errstate(all="ignore"):
            start, precondition, moved = self._start(weights)
            out, converged = minimise(gradient, start, precondition, _STEPS, tolerance, moved)
        for model in np.flatnonzero(~converged):
            own = weights[model]
            usable = np.isfinite(own).all()
            out[model] = Logit.fit(design, outcome, own).coefficients if usable else np.nan
        return out

    def own_parts(self, weights: Array | float, members: Any) -> Array:
        """Of the fit's log odds, as in ``left_out``. ``weights`` are for one copy of each row."""
        p, logit = self._fitted, self.logit
        residuals, variances = weights * (logit.outcome - p), weights * p * (1 - p)
        return own_parts(logit.design, self._inverse_hessian, residuals, variances, members)

    def _start(self, weights: Array) -> tuple[Array, Callable[[Array], Array], Array]:
        """Each model's first guess, an approximate inverse Hessian, and how far the guess moved.

        Many small models solve the cubic Taylor expansions of their losses. That costs no
        exponentials, and leaves one or two steps to take. Others start from the fit.
        """
        design, fitted = self.logit.design, self.logit.coefficients
        scale = weights.sum(axis=1, keepdims=True) / self.weights.sum()
        if design.narrow and design.size <= _SMALL and len(weights) >= MANY:
            p = self._fitted
            hessian = design.normal(weights * (p * (1 - p)))
            gradient = design.right(weights, p - self.logit.outcome)
            if design.penalty is not None:
                gradient += fitted @ design.penalty
            with suppress(np.linalg.LinAlgError):
                step, inverse, near = _cubic_step(gradient, hessian, self._third_derivatives, scale)
                moved = near * np.abs((step * gradient).sum(axis=1))
                return fitted + step, partial(_times, inverse), moved
        start = np.tile(fitted, (len(scale), 1))
        return start, lambda gradient: gradient @ self._inverse_hessian / scale, np.zeros(1)

    @cached_property
    def _inverse_hessian(self) -> Array:
        hessian = hessian_at(self.logit.design, self.weights, self.logit.coefficients)
        return inverted(hessian)

    @cached_property
    def _fitted(self) -> Array:
        return np.asarray(probabilities(self.logit.design, self.logit.coefficients[None])[0])

    @cached_property
    def _third_derivatives(self) -> Array:
        """How the Hessian changes with each coefficient."""
        design, p = self.logit.design, self._fitted
        along = design.predict(np.eye(max(design.size, MANY), design.size))
        weights = along * (self.weights * p * (1 - p) * (1 - 2 * p))
        grams = [design.gram(weights, block)[: design.size] for block in design.blocks]
        return replace(design, penalty=None).assemble(grams)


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

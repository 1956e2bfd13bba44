"""Limited-memory BFGS steps for many replicates at once, one in each row."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.inference.linear import cholesky

_MEMORY = 10

History = list[tuple[Array, Array, Array]]


def remaining(decrement: Array, last: Array | float) -> Array:
    """The decrement expected after this step, if it shrinks 100 times less than it just did."""
    return np.asarray(decrement * np.clip(100 * decrement / np.maximum(last, 1e-200), 1e-5, 1))


def remember(history: History, step: Array, change: Array) -> None:
    product = np.einsum("ij,ij->i", step, change)[:, None]
    usable = product > 1e-200
    history.append((step, change, usable / np.where(usable, product, 1)))
    del history[:-_MEMORY]


def direction(gradient: Array, history: History, precondition: Callable[[Array], Array]) -> Array:
    """The limited-memory BFGS step for each row of ``gradient``."""
    step = -gradient
    sizes = []
    for moved, change, scale in reversed(history):
        sizes.append(scale * np.einsum("ij,ij->i", moved, step)[:, None])
        step -= sizes[-1] * change
    step = precondition(step)
    for (moved, change, scale), size in zip(history, reversed(sizes), strict=True):
        step += (size - scale * np.einsum("ij,ij->i", change, step)[:, None]) * moved
    return step


def solver(hessian: Array) -> Callable[[Array], Array]:
    """Multiplication by the inverse, damped just enough if the Hessian is singular."""
    squares = np.where(np.diag(hessian) > 0, np.diag(hessian), 1)
    for damping in (1e-14, 1e-10, 1e-6, 1.0):
        if (factor := cholesky(hessian + np.diag(damping * squares))) is not None:
            factor = np.asfortranarray(factor)
            return lambda rows: linalg.cho_solve((factor, True), rows.T, check_finite=False).T
    return lambda rows: np.full_like(rows, np.nan)

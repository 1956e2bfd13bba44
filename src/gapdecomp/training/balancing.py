"""Entropy balancing, and drawing a sample that keeps the balance."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from gapdecomp._typing import Array

_SWAPS = 200
_CANDIDATES = 64


def calibrate(x: Array, target: Array, total: float, *, base: Array | None = None) -> Array | None:
    """Weights of most entropy that sum to ``total`` and give ``x`` the means ``target``.

    With ``base`` they tilt those shares. Without, they are inclusion probabilities, bounded by
    one. None means that no such weights exist.
    """
    scale = np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    z = np.c_[np.ones(len(x)), (x - target) / scale]
    wanted = np.r_[total, np.zeros(x.shape[1])]
    slopes = np.zeros(z.shape[1])
    slopes[0] = np.log(total / (len(x) if base is None else base.sum()))

    def state(at: Array) -> tuple[float, Array, Array]:
        index = np.clip(z @ at, -700, 300)
        if base is not None:
            weights = base * np.exp(index)
            return weights.sum() - wanted @ at, weights, weights
        weights = expit(index)
        return np.logaddexp(0, index).sum() - wanted @ at, weights, weights * (1 - weights)

    for _ in range(100):
        loss, weights, curvature = state(slopes)
        gradient = weights @ z - wanted
        if np.abs(gradient).max() < 1e-9 * total:
            return weights
        step = np.linalg.lstsq((z.T * curvature) @ z, gradient, rcond=1e-13)[0]
        for _ in range(40):
            if state(slopes - step)[0] <= loss + 1e-12 * abs(loss):
                break
            step /= 2
        slopes = slopes - step
    return None


def balanced_sample(x: Array, chances: Array, rng: np.random.Generator) -> Array:
    """Rows drawn with the given inclusion probabilities, then swapped toward the expected means."""
    size = round(chances.sum())
    order = rng.permutation(len(x))
    chosen = np.zeros(len(x), bool)
    edges = np.cumsum(chances[order]) * size / chances.sum()
    chosen[
        order[np.minimum(np.searchsorted(edges, rng.random() + np.arange(size)), len(x) - 1)]
    ] = True
    chosen[rng.permutation(np.flatnonzero(~chosen))[: size - chosen.sum()]] = (
        True  # lost to rounding
    )
    z = (x - chances @ x / chances.sum()) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    excess = z[chosen].sum(axis=0)
    for _ in range(0 if chosen.all() else _SWAPS):
        if np.abs(excess).max() < 0.01 * size:
            break
        odds = (chances + 1e-12) * ~chosen
        leaving = rng.choice(np.flatnonzero(chosen), _CANDIDATES)
        entering = rng.choice(len(x), _CANDIDATES, p=odds / odds.sum())
        after = excess + z[entering] - z[leaving, None]
        i, j = np.unravel_index((after**2).sum(axis=2).argmin(), after.shape[:2])
        if after[i, j] @ after[i, j] < excess @ excess:
            chosen[leaving[i]] = False
            chosen[entering[j]] = True
            excess = after[i, j]
    return np.flatnonzero(chosen)

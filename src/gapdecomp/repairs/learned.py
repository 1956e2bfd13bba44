"""What is learned from labelled images. A cell's code is twice its group's, plus its class."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.repairs.folds import deal
from gapdecomp.repairs.scorers import Hyperplane, NearestPrototype

MOST_IN_CELL = 10_000  # rows that a probe learns from
# Inverse penalties, for vectors at a mean squared distance of 1 from their centre. Weighting a
# small cell up invites overfitting it, so that probe is held more tightly.
_PLAIN, _BALANCED = 2.0, 0.5
_INNER_FOLDS = 3


def midpoint(scores: Array, labels: Array) -> float:
    return float(scores[labels].mean() + scores[~labels].mean()) / 2


def cell_prototypes(x: Array, cells: Array) -> NearestPrototype:
    means = unit_rows(np.array([x[cells == cell].mean(axis=0) for cell in range(cells.max() + 1)]))
    return NearestPrototype(means[1::2], means[::2])


def probe(x: Array, cells: Array, rng: np.random.Generator, *, balanced: bool) -> Hyperplane:
    """Logistic regression, in which either every image or every cell has the same weight."""
    from sklearn.linear_model import LogisticRegression

    sizes = np.bincount(cells)
    rows = [np.flatnonzero(cells == cell) for cell in np.flatnonzero(sizes)]
    at = np.sort(np.concatenate([rng.permutation(own)[:MOST_IN_CELL] for own in rows]))
    weights = (1 if balanced else sizes[cells[at]]) / np.minimum(sizes, MOST_IN_CELL)[cells[at]]
    design = x[at]
    centre = design.mean(axis=0)
    design -= centre
    scale = np.sqrt(np.einsum("ij,ij->i", design, design).mean()) or 1.0
    design /= scale
    model = LogisticRegression(C=_BALANCED if balanced else _PLAIN, max_iter=1000)
    model.fit(design, cells[at] % 2, sample_weight=weights / weights.mean())
    direction = model.coef_[0].astype(float) / scale
    return Hyperplane(direction, float(centre @ direction - model.intercept_[0]))


def probe_cuts(x: Array, cells: Array, units: Array, rng: np.random.Generator) -> Array:
    """Each group's threshold for the balanced probe, from scores of images that it did not see."""
    folds = deal(units, cells[None], _INNER_FOLDS, rng)
    scores = np.empty(len(x))
    for fold in range(_INNER_FOLDS):
        held = folds == fold
        scores[held] = probe(x[~held], cells[~held], rng, balanced=True)(x[held])
    return group_cuts(scores, cells)


def group_cuts(scores: Array, cells: Array) -> Array:
    """For each group, the threshold that serves the worse of its two cells best.

    A normal curve stands for each cell's scores, since a small cell's own quantiles are erratic.
    """
    by_cell = [scores[cells == cell] for cell in range(cells.max() + 1)]
    means = np.array([own.mean() for own in by_cell]).reshape(-1, 2)
    spreads = np.array([max(own.std(), 1e-12) for own in by_cell]).reshape(-1, 2)
    # The cut lies as many standard deviations above the one mean as below the other.
    return np.asarray((means * spreads[:, ::-1]).sum(axis=1) / spreads.sum(axis=1))

"""Folds that keep clusters whole and share out the rarest kinds of row."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array


def deal(units: Array, kinds: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold. ``kinds`` has a line of codes for each way of sorting the rows."""
    _, units = np.unique(units, return_inverse=True)
    rarest = np.full(units.max() + 1, np.iinfo(np.int64).max)
    width = kinds.max() + 1
    for line, codes in enumerate(kinds):
        # Ordered by how common the kind is, and then by which kind it is.
        rank = (np.bincount(codes)[codes] * len(kinds) + line) * width + codes
        np.minimum.at(rarest, units, rank)
    order = rng.permutation(len(rarest))
    order = order[np.argsort(rarest[order], kind="stable")]
    folds = np.empty(len(order), np.intp)
    folds[order] = np.arange(len(order)) % count
    return np.asarray(folds[units])


def units_in(codes: Array, units: Array, count: int) -> Array:
    """How many independent units have a row with each of ``count`` codes."""
    return np.bincount(np.unique(units * count + codes) % count, minlength=count)

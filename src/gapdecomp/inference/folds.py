"""Folds that keep independent units whole and share out every stratum.

The same table gets the same folds, whatever its order and the user's seed, if the units are
``RowKeys.ranked_units`` and the generator is ``fixed_stream``.
"""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array


def fixed_stream(*key: int) -> np.random.Generator:
    return np.random.default_rng([0, *key])


def assign_folds(units: Array, strata: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold. A unit is a cluster or a row, and goes with its rarest stratum.

    ``strata`` has a code for each row, or a line of codes for each way of sorting the rows.
    """
    _, units = np.unique(units, return_inverse=True)
    lines = np.atleast_2d(strata)
    rarest = np.full(units.max() + 1, np.iinfo(np.int64).max)
    for line, codes in enumerate(lines):
        # Ordered by how common the stratum is, and then by which one it is.
        rank = (np.bincount(codes)[codes] * len(lines) + line) * (lines.max() + 1) + codes
        np.minimum.at(rarest, units, rank)
    return np.asarray(deal(rarest, np.arange(len(rarest)) % count, rng)[units])


def deal(strata: Array, turns: Array, rng: np.random.Generator) -> Array:
    """Each unit's part. Units are shuffled within ``strata``, and dealt out in these ``turns``."""
    order = rng.permutation(len(strata))
    parts = np.empty_like(turns)
    parts[order[np.argsort(strata[order], kind="stable")]] = turns
    return parts


def units_in(codes: Array, units: Array, count: int) -> Array:
    """How many independent units have a row with each of ``count`` codes."""
    return np.bincount(np.unique(units * count + codes) % count, minlength=count)

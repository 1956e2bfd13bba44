"""The last step before any model is fitted: equal rows are merged, or rows are dealt into folds.

The estimator is a function of row counts, and with discrete covariates merging leaves a few
thousand rows of any number. Only a user's learners need folds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Cells, Sample
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.folds import assign_folds, fixed_stream

_STRIP = 2048
_COPIED_CELLS = 2**21


def with_folds(sample: Sample, count: int, repeats: int) -> Sample:
    """Each fold gets its share of every cell, and clusters stay whole. No seed is involved."""
    content = [sample.covariates.columns, sample.outcome, sample.group, sample.arm]
    if sample.weights is not None:
        content.append(sample.weights)
    if sample.features is not None:
        content.append(sample.features.values[: len(sample)])
    units = sample.keys.ranked_units(*content)
    if units.max() + 1 < count:
        raise IdentificationError(
            f"folds={count} is more than the {units.max() + 1} rows or clusters. Use fewer folds."
        )
    folds = [_folds(sample, units, count, fixed_stream(repeat)) for repeat in range(repeats)]
    return replace(sample, folds=folds)


def _folds(sample: Sample, units: Array, count: int, rng: np.random.Generator) -> Array:
    for _ in range(100):
        folds = assign_folds(units, sample.cells.codes, count, rng)
        if all(np.ptp(folds[sample.cells[cell]]) for cell in sample.cells):
            return folds
    raise IdentificationError(
        "Too few clusters to put every group's treated and untreated rows in two folds. "
        "Use more folds, or the default models."
    )


def merged(sample: Sample) -> Sample:
    """With one row for each set that no model can tell apart, sorted by cell.

    Covariates too large to copy are left as they are, unless that would halve them.
    """
    cell = sample.cells.codes
    parts = [cell, sample.outcome, sample.covariates.values]
    if sample.weights is not None:
        parts.append(sample.weights)
    if sample.conditions is not None:
        parts.append(sample.conditions.values)
    codes, chosen = _alike(parts)
    small = bool(sample.covariates.names) and sample.covariates.values.size <= _COPIED_CELLS
    if len(chosen) == len(sample) or not (small or 2 * len(chosen) <= len(sample)):
        return sample
    if not all(_equal(part, part[chosen], codes) for part in parts):
        return sample  # one huge column can hide the others in a sum
    order = np.argsort(cell[chosen], kind="stable")
    codes, chosen = np.argsort(order)[codes], chosen[order]
    return replace(
        sample,
        codes=codes,
        counts=np.bincount(codes).astype(float),
        cells=Cells(np.bincount(cell[chosen]).reshape(sample.cells.sizes.shape)),
        outcome=sample.outcome[chosen],
        weights=None if sample.weights is None else sample.weights[chosen],
        covariates=sample.covariates.take(chosen),
        conditions=sample.conditions and sample.conditions.take(chosen),
    )


def twins(sample: Sample) -> Array:
    """A code that rows share if their group and annotations are the same, whatever their class.

    Left out of the fit, each has a lower chance of its own class than its twins in other classes.
    """
    return _alike([sample.group, sample.covariates.values])[0]


def _alike(parts: Sequence[Array]) -> tuple[Array, Array]:
    """A code for each row, which equal rows share, and a row with each code."""
    rng = np.random.default_rng(0)
    tables = [part.reshape(len(part), -1) for part in parts]
    # A matrix product may round equal rows differently, by their places.
    key = sum(np.einsum("ij,j->i", own, rng.uniform(1, 2, own.shape[1])) for own in tables)
    codes, keys = pd.factorize(np.asarray(key), use_na_sentinel=False, size_hint=4096)
    chosen = np.empty(len(keys), np.intp)
    chosen[codes] = np.arange(len(codes))
    return codes, chosen


def _equal(part: Array, distinct: Array, codes: Array) -> bool:
    strips = (slice(start, start + _STRIP) for start in range(0, len(part), _STRIP))
    return all(np.array_equal(distinct.take(codes[rows], axis=0), part[rows]) for rows in strips)

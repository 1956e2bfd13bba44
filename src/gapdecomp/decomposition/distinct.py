"""A sample's distinct rows. The estimator is a function of counts, so it needs no others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Cells, Sample
from gapdecomp.inputs.matrix import Matrix

MANY_ROWS = 4096
_COPIED_CELLS = 2**21
_STRIP_CELLS = 2**16
EVERY = slice(None)


@dataclass(frozen=True, eq=False)
class Distinct:
    """``sample`` has one row for each set of the ``whole``'s rows that no model can tell apart.

    Without ``codes``, which give each whole row's place in it, the two are the same.
    """

    whole: Sample
    sample: Sample
    codes: Array | None = None
    chosen: Array | None = None  # for each distinct row, one of the whole's that it stands for

    @classmethod
    def of(cls, whole: Sample, folds: Sequence[Array] = ()) -> Distinct:
        """Merged, if that halves the rows, and sorted by cell and first fold.

        A long, narrow sample is sorted even if no rows merge, since adjacent rows are quicker.
        """
        cell = whole.cell_codes
        parts = [cell, *folds, whole.outcome, whole.weights, whole.kinds]
        parts += [matrix.columns for matrix in (whole.covariates, whole.conditions) if matrix]
        columns = [part.reshape(len(cell), -1) for part in parts if part is not None]
        narrow = whole.covariates.values.size <= _COPIED_CELLS and len(whole.cells.arms) == 2
        worth_sorting = bool(folds) and narrow and len(whole) > MANY_ROWS
        if not worth_sorting and not _some_repeat(columns):
            return cls(whole, whole)
        codes, chosen = _alike(columns)
        worthwhile = worth_sorting or 2 * len(chosen) <= len(whole)
        if not worthwhile or len(chosen) <= len(whole.covariates.names):
            return cls(whole, whole)
        order = np.lexsort([part[chosen] for part in (*folds[:1], cell)])
        codes = np.argsort(order)[codes]
        chosen = chosen[order]
        if not all(_same(part, chosen, codes) for part in columns):
            return cls(whole, whole)
        return cls(whole, _merged(whole, chosen, np.bincount(codes).astype(float)), codes, chosen)

    def take(self, values: Array) -> Array:
        """From a value for each of the whole's rows, the distinct rows'."""
        return values if self.chosen is None else values.take(self.chosen, axis=-1)

    def totals(self, values: Array) -> Array:
        """From a value for each of the whole's rows, the sums over each distinct row."""
        return values.astype(float) if self.codes is None else np.bincount(self.codes, values)

    def spread(self, values: Array) -> Array:
        """From a value for each distinct row, the whole's."""
        return values if self.codes is None else values.take(self.codes, axis=-1)

    def with_columns(self, names: list[str], columns: Sequence[Array]) -> Distinct:
        """With more covariates, whose ``columns`` have a value for each distinct row."""
        sample = _widened(self.sample, names, columns)
        sample = replace(sample, grams=sample.cells.grams(sample.covariates.values, sample.counts))
        if self.codes is None:
            return Distinct(sample, sample)
        whole = _widened(self.whole, names, [self.spread(column) for column in columns])
        return replace(self, whole=replace(whole, grams=sample.grams), sample=sample)

    @cached_property
    def _shares(self) -> Any:
        """The share of each distinct row that lies in each cluster."""
        tally = self.sample.tally
        clusters = self.whole.clusters
        assert clusters is not None
        if self.codes is not None:  # narrow integers sort quickest
            clusters = clusters[
                self.codes.astype(np.min_scalar_type(len(tally))).argsort(kind="stable")
            ]
        lengths = tally.astype(np.intp)
        return sparse.csr_array(
            (np.repeat(1 / tally, lengths), clusters, np.r_[0, lengths.cumsum()])
        )

    @cached_property
    def _slices(self) -> dict[tuple[int, int], Any]:
        """The runs of ``_shares`` that have been asked for, since cutting one copies it."""
        return {}

    def by_unit(self, totals: Array) -> Array:
        """From sums over each distinct row, those over each cluster, or else each whole row."""
        if self.whole.clusters is not None:
            return self.by_cluster(totals)
        return totals if self.codes is None else self.spread(totals / self.sample.tally)

    def by_cluster(self, totals: Array, rows: slice = EVERY) -> Array:
        """From sums over each of some distinct ``rows``, those over each cluster."""
        start, stop, _ = rows.indices(len(self.sample))
        if (start, stop) not in self._slices:
            self._slices[start, stop] = self._shares[rows].T
        return np.asarray((self._slices[start, stop] @ totals.T).T)

    def square(self, totals: Array, rows: slice) -> float:
        """From sums over each of some distinct ``rows``, the sum of the units' squared sums."""
        if self.whole.clusters is None:
            return float(totals**2 @ (1 / self.sample.tally[rows]))
        sums = self.by_cluster(totals, rows)
        return float(sums @ sums)


def _alike(columns: list[Array]) -> tuple[Array, Array]:
    """A code for each row, which a random sum of its values decides, and a row with each code."""
    rng = np.random.default_rng(0)
    key = np.zeros(len(columns[0]))
    for part in columns:
        key += part @ rng.uniform(1, 2, part.shape[1])
    codes, keys = pd.factorize(key, use_na_sentinel=False, size_hint=MANY_ROWS)
    chosen = np.empty(len(keys), np.intp)
    chosen[codes] = np.arange(len(codes))
    return codes, chosen


def _some_repeat(columns: list[Array]) -> bool:
    """Whether a few rows hold a repeat. If half of all rows were repeats, they would hold 30."""
    step = max(1, math.isqrt(len(columns[0])) // 8)
    codes, chosen = _alike([part[::step] for part in columns])
    return len(chosen) < len(codes)


def _same(part: Array, chosen: Array, codes: Array) -> bool:
    """Whether rows that share a code are equal. One huge column can hide the others in a sum."""
    distinct = part[chosen]
    step = max(1, _STRIP_CELLS // max(1, part.shape[1]))
    return all(
        np.array_equal(distinct.take(codes[start : start + step], 0), part[start : start + step])
        for start in range(0, len(part), step)
    )


def _merged(whole: Sample, chosen: Array, counts: Array) -> Sample:
    def rows_of(matrix: Matrix) -> Matrix:
        return replace(matrix, values=matrix.values[chosen])

    sizes = np.bincount(whole.cell_codes[chosen], minlength=whole.cells.sizes.size)
    return replace(
        whole,
        counts=counts,
        positions=whole.positions[chosen],
        cells=Cells(sizes.reshape(whole.cells.sizes.shape)),
        outcome=whole.outcome[chosen],
        treatment=whole.treatment[chosen],
        group=whole.group[chosen],
        weights=None if whole.weights is None else whole.weights[chosen],
        covariates=rows_of(whole.covariates),
        conditions=whole.conditions and rows_of(whole.conditions),
        kinds=None if whole.kinds is None else whole.kinds[chosen],
    )


def _widened(sample: Sample, names: list[str], columns: Sequence[Array]) -> Sample:
    matrix = sample.covariates
    values = np.column_stack([matrix.values, *columns])
    shift = np.r_[matrix.shift, np.zeros(len(names))]
    wider = Matrix(values, matrix.names + names, matrix.terms + names, shift)
    return replace(sample, covariates=wider, added=tuple(names))

"""A sample's distinct rows. The estimator is a function of counts, so it needs no others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Cells, Sample
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.repeats import equal_rows, some_repeat

MANY_ROWS = 4096
_COPIED_CELLS = 2**21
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
        if whole.features is not None:
            return cls(whole, whole)
        cell = whole.cell_codes
        others = [cell, *folds, whole.outcome, whole.weights]
        parts = [part for part in others if part is not None]
        for matrix in filter(None, (whole.covariates, whole.conditions)):
            parts.append(matrix.columns if matrix.codes is None else matrix.codes)
        narrow = whole.covariates.size <= _COPIED_CELLS and len(whole.cells.arms) == 2
        worth_sorting = bool(folds) and narrow and len(whole) > MANY_ROWS
        if not worth_sorting and not some_repeat(parts):
            return cls(whole, whole)
        codes, chosen = equal_rows(parts)
        worthwhile = worth_sorting or 2 * len(chosen) <= len(whole)
        if not worthwhile or len(chosen) <= len(whole.covariates.names):
            return cls(whole, whole)
        order = np.lexsort([part[chosen] for part in (*folds[:1], cell)])
        codes = np.argsort(order)[codes]
        chosen = chosen[order]
        return cls.behind(
            whole, _merged(whole, chosen, np.bincount(codes).astype(float)), codes, chosen
        )

    @classmethod
    def behind(cls, whole: Sample, sample: Sample, codes: Array, chosen: Array) -> Distinct:
        """The whole keeps no covariates of its own, but refers to the distinct rows'."""
        covariates = replace(sample.covariates, codes=codes)
        whole = replace(whole, covariates=covariates, grams=sample.grams, added=sample.added)
        return cls(whole, sample, codes, chosen)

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
        sample = self.sample
        matrix = sample.covariates
        shift = np.r_[matrix.shift, np.zeros(len(names))]
        values = np.column_stack([matrix.values, *columns])
        wider = Matrix(values, matrix.names + names, matrix.terms + names, shift)
        grams = sample.cells.grams(wider, sample.counts)
        sample = replace(sample, covariates=wider, grams=grams, added=tuple(names))
        if self.codes is None or self.chosen is None:
            return Distinct(sample, sample)
        return Distinct.behind(self.whole, sample, self.codes, self.chosen)

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        """The clusters of each distinct row's whole rows in turn, and where each one's start."""
        clusters = self.whole.clusters
        assert clusters is not None
        if self.codes is not None:
            narrow = self.codes.astype(np.min_scalar_type(len(self.sample)))  # they sort quickest
            clusters = clusters[narrow.argsort(kind="stable")]
        return clusters, np.r_[0, self.sample.tally.cumsum()].astype(np.intp)

    def by_unit(self, totals: Array) -> Array:
        """From sums over each distinct row, those over each cluster, or else each whole row."""
        if self.whole.clusters is not None:
            return self.by_cluster(totals)
        return totals if self.codes is None else self.spread(totals / self.sample.tally)

    def by_cluster(self, totals: Array, rows: slice = EVERY) -> Array:
        """From sums over each of some distinct ``rows``, those over each cluster."""
        clusters, starts = self._members
        first, stop, _ = rows.indices(len(self.sample))
        own = clusters[starts[first] : starts[stop]]
        assert self.whole.keys.clusters is not None
        members = sparse.csc_array(
            (np.ones(len(own)), own, starts[first : stop + 1] - starts[first]),
            shape=(len(self.whole.keys.clusters.levels), stop - first),
        )
        return np.asarray((members @ (totals / self.sample.tally[rows]).T).T)

    def square(self, totals: Array, rows: slice) -> float:
        """From sums over each of some distinct ``rows``, the sum of the units' squared sums."""
        if self.whole.clusters is None:
            return float(totals**2 @ (1 / self.sample.tally[rows]))
        sums = self.by_cluster(totals, rows)
        return float(sums @ sums)


def _merged(whole: Sample, chosen: Array, counts: Array) -> Sample:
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
        covariates=whole.covariates.take(chosen),
        conditions=whole.conditions and whole.conditions.take(chosen),
    )

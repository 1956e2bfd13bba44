"""The default nuisance models: ridge regressions with group-specific slopes, cross-fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.nuisance import Fitted, fit_propensity, two_ways
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.fold_sums import Folds
from gapdecomp.inference.linear import Design, solve
from gapdecomp.inference.logistic import against
from gapdecomp.inference.multinomial import Multinomial

_BATCH_CELLS = 2**22


def assign_folds(sample: Sample, count: int, rng: np.random.Generator) -> Array:
    """Deal rows, or whole clusters, into folds so that each gets its share of every cell."""
    sizes = sample.cells.sizes.ravel()
    rarity = np.repeat(np.argsort(np.argsort(sizes, kind="stable")), sizes)
    units = np.arange(len(sample)) if sample.clusters is None else sample.clusters
    if units.max() + 1 < count:
        raise IdentificationError(
            f"folds={count} is more than the {units.max() + 1} rows or clusters. Use fewer folds."
        )
    strata = np.empty(units.max() + 1, dtype=np.int16)
    for rank in reversed(range(len(sizes))):  # a cluster goes with its rarest cell
        strata[units[rarity == rank]] = rank
    for _ in range(100):
        order = rng.permutation(len(strata))
        dealt = np.empty(len(strata), dtype=np.intp)
        dealt[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata)) % count
        folds = dealt[units]
        if all(np.ptp(folds[sample.cells[cell]]) for cell in sample.cells):
            return np.asarray(folds)
    raise IdentificationError(
        "Too few clusters to put every group's treated and untreated rows in two folds. "
        "Use more folds, or method='parametric'."
    )


class Ridge:
    """The design and the full-sample model of the class, which all folds and repeats share.

    The model is ``a_g + x'b + (G - 1/2) x'c`` on standardised x, penalised by ``lambda (|b|² +
    |c|²)``. It is fitted as one slope vector per group on the unscaled x, which is the same model
    once the penalty is rewritten in those terms.
    """

    def __init__(self, sample: Sample, *, propensity: bool = True) -> None:
        matrix = sample.covariates.values
        variances = sample.variances
        # A fixed penalty: tuning it for prediction shrinks the confounders and ruins coverage.
        strength = max(1.0, len(variances) / 10)
        grams = sample.grams
        self.basis = None
        if len(variances) > len(sample):  # ridge slopes lie in the span of the rows
            scale = np.sqrt(variances)
            columns = sample.covariates.columns
            standard = (columns - columns.mean(axis=0)) / scale
            rotation, triangle = np.linalg.qr(standard.T)
            self.basis = rotation / scale[:, None]
            matrix = np.c_[np.ones(len(sample)), triangle.T]
            variances = np.ones(len(sample))
            grams = sample.cells.grams(
                replace(sample.covariates, stored=matrix, codes=None), sample.counts
            )
        width = matrix.shape[1]
        penalty = np.kron([[1.25, -0.75], [-0.75, 1.25]], np.diag(np.r_[0, strength * variances]))
        self.design = Design(
            matrix, sample.groups, list(np.arange(2 * width).reshape(2, -1)), penalty
        )
        if propensity and sample.names.classes:
            self.multinomial = _fit_classes(sample, self.design)
        elif propensity:
            self.refits = fit_propensity(sample, self.design, grams)


def _fit_classes(sample: Sample, design: Design) -> Multinomial:
    model = Multinomial.fit(design, sample.treatment.astype(np.intp), sample.counts)
    if not np.isfinite(model.coefficients).all():
        raise IdentificationError(
            f"The model of {sample.names.treatment} did not converge: the covariates separate its "
            "levels. Drop the covariates that reveal the class."
        )
    return model


@dataclass(frozen=True)
class CrossFit:
    """Each row is predicted by models fitted on the other folds."""

    sample: Sample
    ridge: Ridge
    folds: Array
    weighted: bool = False  # whether the models are fitted under the survey weights
    quick: bool = False  # whether a replicate's model of the class may stop early

    @cached_property
    def _by_arm(self) -> list[Folds]:
        cells = self.sample.cells
        return [
            Folds.of(self.ridge.design, self.folds, list(enumerate(cells.of_arm(arm))))
            for arm in cells.arms
        ]

    @cached_property
    def _all(self) -> Folds:
        """Two arms' runs are long, and often adjacent rows. Many arms' would be too short."""
        if self.sample.names.classes:
            return Folds.of(self.ridge.design, self.folds, list(enumerate(self.sample.groups)))
        runs = [run for folds in self._by_arm for run in folds.runs]
        return Folds(self.ridge.design, runs, self._by_arm[0].count)

    def _batches(self, counts: Array | None, cells: int) -> list[Array]:
        """The replicates' weights, a few at a time. ``cells`` is the memory that a model takes."""
        weights = self.sample.counted(counts)
        if self.weighted:
            weights = self.sample.weighted(weights)
        step = max(1, _BATCH_CELLS // (self._all.count * cells))
        return [weights[start : start + step] for start in range(0, len(weights), step)]

    def propensities(self, counts: Array | None) -> list[Array]:
        if self.sample.names.classes:
            parts = map(self._classes, self._batches(counts, len(self.sample)))
            return list(np.concatenate(list(parts)).swapaxes(0, 1))
        quick = self.quick and counts is not None
        fits = [
            self.ridge.refits(weights, self._all, quick=quick)
            for weights in self._batches(counts, self.ridge.design.size**2)
        ]
        return two_ways(against(self._all.predict(-np.concatenate(fits)), quick=quick))

    def _classes(self, weights: Array) -> Array:
        """Each row's probabilities from the model that never saw it, by replicate and class."""
        count = self._all.count
        training = self.folds != np.arange(count)[:, None]
        model = self.ridge.multinomial
        fits = model.refit((weights[:, None] * training).reshape(-1, len(self.sample)))
        out = np.empty((len(weights), fits.shape[1], len(self.sample)))
        for fold in range(count):
            held = np.flatnonzero(self.folds == fold)
            out[..., held] = model.probabilities(fits[fold::count], held)
        return out

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        design = self.ridge.design
        batches = self._batches(counts, design.size**2)
        fits = np.concatenate([self._regress(weights, arm) for weights in batches])
        average = fits[: self._all.count].mean(axis=0)  # over the first replicate's folds
        slopes = np.array([average[index[1:]] for index in design.index])
        if self.ridge.basis is not None:
            slopes = slopes @ self.ridge.basis.T
        return Fitted(self._all.predict(fits), slopes)

    def _regress(self, weights: Array, arm: int) -> Array:
        """Coefficients by replicate and fold. A wide model's equations are built one at a time."""
        folds = self._by_arm[arm]
        design = self.ridge.design
        grams = folds.grams(weights)
        sums = folds.sums(weights, self.sample.outcome)
        step = max(1, _BATCH_CELLS // (folds.count * design.size**2))
        parts = [slice(start, start + step) for start in range(0, len(sums), step)]
        return np.concatenate(
            [solve(design.assemble(list(grams[:, at])), sums[at]) for at in parts]
        )

"""The default nuisance models: ridge regressions with group-specific slopes, cross-fitted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.nuisance import Fitted, fit_propensity, or_ones, two_ways
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.linear import Design, solve
from gapdecomp.inference.logistic import probabilities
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
            grams = sample.cells.grams(matrix)
        width = matrix.shape[1]
        penalty = np.kron([[1.25, -0.75], [-0.75, 1.25]], np.diag(np.r_[0, strength * variances]))
        self.design = Design(
            matrix, sample.groups, list(np.arange(2 * width).reshape(2, -1)), penalty
        )
        if propensity and sample.names.classes:
            self.multinomial = _fit_classes(sample, self.design)
        elif propensity:
            self.logit = fit_propensity(sample, self.design, grams)


def _fit_classes(sample: Sample, design: Design) -> Multinomial:
    model = Multinomial.fit(design, sample.treatment.astype(np.intp))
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

    @property
    def _count(self) -> int:
        return int(self.folds.max()) + 1

    def _batches(self, counts: Array | None) -> list[Array]:
        weights = or_ones(self.sample, counts)
        if self.weighted:
            weights = self.sample.weighted(weights)
        step = max(
            1, _BATCH_CELLS // (self._count * max(len(self.sample), self.ridge.design.size**2))
        )
        return [weights[start : start + step] for start in range(0, len(weights), step)]

    def _held_out(self, predictions: Array) -> Array:
        """From predictions by every fold's model, each row's by the model that never saw it."""
        by_fold = predictions.reshape(-1, self._count * len(self.sample))
        return by_fold.take(self.folds * len(self.sample) + np.arange(len(self.sample)), axis=1)

    def propensities(self, counts: Array | None) -> list[Array]:
        training = self.folds != np.arange(self._count)[:, None]
        several = bool(self.sample.names.classes)
        parts = []
        for weights in self._batches(counts):
            by_fold = (weights[:, None] * training).reshape(-1, len(self.sample))
            if several:
                parts.append(self._held_out_classes(self.ridge.multinomial.refit(by_fold)))
            else:
                fit = self.ridge.logit.refit(by_fold)
                parts.append(self._held_out(probabilities(self.ridge.design, fit)))
        if several:
            return list(np.concatenate(parts).swapaxes(0, 1))
        return two_ways(np.concatenate(parts))

    def _held_out_classes(self, fits: Array) -> Array:
        """Probabilities by replicate, class and row, from coefficients by replicate and fold."""
        out = np.empty((len(fits) // self._count, fits.shape[1], len(self.sample)))
        for fold in range(self._count):
            held = np.flatnonzero(self.folds == fold)
            out[..., held] = self.ridge.multinomial.probabilities(fits[fold :: self._count], held)
        return out

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        fits = [self._regress(weights, arm) for weights in self._batches(counts)]
        values = np.concatenate([self._held_out(self.ridge.design.predict(fit)) for fit in fits])
        average = fits[0][: self._count].mean(axis=0)  # over the first replicate's folds
        slopes = np.array([average[index[1:]] for index in self.ridge.design.index])
        return Fitted(values, slopes if self.ridge.basis is None else slopes @ self.ridge.basis.T)

    def _regress(self, weights: Array, arm: int) -> Array:
        """Coefficients by replicate and fold. A fold's sums are the total less its own rows'."""
        design = self.ridge.design
        y = self.sample.outcome
        grams = []
        sums = []
        for cell in self.sample.cells.of_arm(arm):
            members = self.folds[cell] == np.arange(self._count)[:, None]
            own = np.array([design.gram(weights, cell.start + np.flatnonzero(m)) for m in members])
            grams.append(np.subtract(own.sum(axis=0), own, out=own))
            sums.append((~members[:, None] * (weights[:, cell] * y[cell])) @ design.matrix[cell])
        fits = [
            solve(
                design.assemble([gram[k] for gram in grams]), design.collect([s[k] for s in sums])
            )
            for k in range(self._count)
        ]
        return np.stack(fits, axis=1).reshape(-1, design.size)

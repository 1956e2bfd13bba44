"""What a nuisance model is, and those that need no folds: cell means and cdgd's regressions.

A model maps row counts (one row of counts per replicate) to predictions for every row.
``counts=None`` stands for the full sample, where a model may reuse work and raises on failure;
a replicate that fails gives NaN.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import TREATED, UNTREATED
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import IdentificationError, listing
from gapdecomp.inference.linear import Design, independent, solve
from gapdecomp.inference.logistic import Logit, against, probabilities
from gapdecomp.inference.refits import Refits

_EXTREME = 1e-4


@dataclass(frozen=True)
class Fitted:
    """Predicted outcomes and, for a linear model of the full sample, its slopes by group."""

    values: Array
    slopes: Array | None = None


@dataclass(frozen=True)
class Linear:
    """A linear outcome model: its design, and whether it is fitted under the survey weights."""

    design: Design
    weighted: bool = False


class Model(Protocol):
    def propensities(self, counts: Array | None) -> list[Array]:
        """Each arm's probability."""

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        """The outcome that each row would have in one arm."""


def two_ways(probability: Array) -> list[Array]:
    """The probabilities of 0 and of 1, from a binary model."""
    return [1 - probability, probability]


@dataclass(frozen=True)
class CellMeans:
    """With no covariates there is nothing to fit."""

    sample: Sample

    def _spread(self, counts: Array | None, values: Array, sources: list[slice]) -> Array:
        weights = self.sample.weighted(self.sample.counted(counts))
        out = np.empty_like(weights)
        for group, rows in zip(self.sample.groups, sources, strict=True):
            means = weights[:, rows] @ values[rows] / weights[:, rows].sum(axis=1)
            out[:, group] = means[:, None]
        return out

    def propensities(self, counts: Array | None) -> list[Array]:
        sample = self.sample
        inside = [(sample.treatment == arm).astype(float) for arm in sample.cells.arms]
        return [self._spread(counts, values, sample.groups) for values in inside]

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        return Fitted(self._spread(counts, self.sample.outcome, self.sample.cells.of_arm(arm)))


class Parametric:
    """cdgd's models: a logit and two regressions on the group and covariates, in sample."""

    def __init__(self, sample: Sample, *, quick: bool = False) -> None:
        self.sample = sample
        self.quick = quick
        groups = len(sample.groups)
        # The parameters are an intercept for each group, and then the common slopes.
        self._slopes = groups + np.arange(len(sample.covariates.names))
        index = [np.r_[group, self._slopes] for group in range(groups)]
        self.design = Design(sample.covariates.values, sample.groups, index)
        for arm in sample.modelled_arms:
            rows = round(sample.tally[sample.treatment == arm].sum())
            if rows <= self.design.size:
                raise IdentificationError(
                    f"method='parametric' has {self.design.size:,} coefficients to fit on the "
                    f"{rows:,} rows with {sample.names.treatment} = {arm}. Use fewer covariates, "
                    "or the default method."
                )
        self.refits = fit_propensity(sample, self.design, sample.grams)

    def propensities(self, counts: Array | None) -> list[Array]:
        if counts is None:
            return two_ways(probabilities(self.design, self.refits.logit.coefficients[None]))
        chances = self._refitted(counts, self.quick)
        if self.quick:  # only a full fit shows whether a replicate is separated
            doubtful = (chances.min(axis=1) < _EXTREME) | (chances.max(axis=1) > 1 - _EXTREME)
            if doubtful.any():
                chances[doubtful] = self._refitted(counts[doubtful], False)
        return two_ways(chances)

    def _refitted(self, counts: Array, quick: bool) -> Array:
        return against(self.design.predict(-self.refits(counts, quick=quick)), quick=quick)

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        sample = self.sample
        design = self.design
        cells = sample.cells.of_arm(arm)
        weights = sample.counted(counts)
        if counts is None:
            normal = design.assemble(list(sample.grams[:, arm, None]))
        else:
            normal = design.assemble([design.gram(counts, cell) for cell in cells])
        right = design.collect([design.sums(weights, sample.outcome, c) for c in cells])
        fit = solve(normal, right)
        failed = np.isnan(fit[:, 0])
        if failed.any():
            target = design.assemble([design.gram(weights[failed], rows) for rows in sample.groups])
            fit[failed] = solve(normal[failed], right[failed], target=target)
        if counts is None and failed[0]:
            lost = np.array(sample.covariates.names)[~independent(normal[0])[self._slopes]]
            raise IdentificationError(
                f"Among rows with {sample.names.treatment} = {arm}, the covariates {listing(lost)} "
                "are constant or collinear, so method='parametric' cannot predict the other "
                "rows. Drop or merge them, or use the default method."
            )
        return Fitted(design.predict(fit), np.tile(fit[0, self._slopes], (len(cells), 1)))


def fit_propensity(sample: Sample, design: Design, grams: Array) -> Refits:
    """The full-sample logit. Its first Newton step needs only the cells' Gram matrices."""
    counts = sample.tally
    shares = [np.average(sample.treatment[rows], weights=counts[rows]) for rows in sample.groups]
    pairs = list(zip(shares, grams, strict=True))
    hessian = design.assemble([p * (1 - p) * cells.sum(axis=0)[None] for p, cells in pairs])
    # A Gram matrix's first row, that of the constant, holds the columns' sums.
    score = design.collect(
        [(1 - p) * cells[TREATED, :1] - p * cells[UNTREATED, :1] for p, cells in pairs]
    )
    start = np.nan_to_num(solve(hessian, score)[0])
    if start @ score[0] > counts.sum() * min(p * (1 - p) for p in shares):
        start[:] = 0  # the covariates move the log odds by over one SD: the step may overshoot
    start[[index[0] for index in design.index]] += [np.log(p / (1 - p)) for p in shares]
    logit = Logit.fit(design, sample.treatment, counts, start, hessian[0])
    if not np.isfinite(logit.coefficients).all():
        raise IdentificationError(
            f"The model of {sample.names.treatment} did not converge: the covariates separate "
            "treated from untreated rows. Drop the covariates that reveal the class."
        )
    return Refits(logit, counts)

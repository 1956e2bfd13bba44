"""The one-step estimator of every moment, as a function of row counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition import estimands
from gapdecomp.decomposition.classes.estimands import ClassEstimands
from gapdecomp.decomposition.conditional import SecondStage, ThetaFit
from gapdecomp.decomposition.distinct import Distinct
from gapdecomp.decomposition.estimands import TREATED, Estimands, GroupRows, Mean, Moment, Theta
from gapdecomp.decomposition.features import balancing
from gapdecomp.decomposition.features.balancing import Corrections, Population
from gapdecomp.decomposition.nuisance import Fitted, Linear, Model, two_ways
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import IdentificationError, listing
from gapdecomp.inference.moments import as_matrix

_CERTAIN = 1e-12  # a fitted probability this close to 0 or 1 is what separation converges to
_BATCH_CELLS = 2**23
Chances = list[Array]  # for each arm or group, its probability by replicate and row


@dataclass(frozen=True)
class Split:
    """The full sample's moments and predictions under one split into folds.

    The influence values and the predictions are the annotations'. What any image features add to
    them is in ``corrections``.
    """

    moments: tuple[Moment, ...]
    means: Array
    influence: Array
    kept: Array  # which rows are not trimmed
    propensities: list[Array]  # by arm, before clipping
    outcomes: list[Fitted]  # by arm
    corrections: Corrections | None = None

    def spread(self, distinct: Distinct) -> Split:
        """With predictions for the whole sample's rows. The influence stays by distinct row."""
        return replace(
            self,
            kept=distinct.spread(self.kept),
            propensities=[distinct.spread(chances) for chances in self.propensities],
            outcomes=[replace(own, values=distinct.spread(own.values)) for own in self.outcomes],
        )

    @property
    def predictions(self) -> tuple[list[Array], list[Array]]:
        """The propensities and the outcomes by arm, given the annotations and the features."""
        if self.corrections is not None:
            return self.corrections.propensities, self.corrections.outcomes
        return self.propensities, [fitted.values[0] for fitted in self.outcomes]

    def own_chances(self, sample: Sample, clip: float) -> Array:
        """Each row's clipped probability of the arm that it is in."""
        chances = np.empty(len(sample))
        for group, arm in sample.cells:
            cell = sample.cells[group, arm]
            chances[cell] = self.propensities[arm][cell]
        bound = max(clip, 1e-15)
        return np.asarray(np.clip(chances, bound, 1 - bound))


@dataclass(frozen=True)
class _Screened:
    counts: Array | None  # zero where a row is trimmed
    propensities: list[Chances]  # by split
    membership: Chances  # the probability of each group given the conditions, if there are any


@dataclass(frozen=True)
class Estimator:
    distinct: Distinct
    models: Sequence[Model]  # one per split
    second_stage: SecondStage | None
    estimands: Estimands | ClassEstimands
    trim: float
    group_trim: float
    clip: float
    like_cdgd: bool  # pool the groups when normalising inverse weights; leave predictions unbounded
    linear: Linear | None = None  # the outcome model, if it is linear in the covariates
    corrected: bool = False  # whether image features enter the moments

    @property
    def sample(self) -> Sample:
        """The distinct rows, to which all counts and predictions refer."""
        return self.distinct.sample

    def __call__(self, counts: Array) -> Array:
        """Every estimand, refitted under each row of ``counts``."""
        step = max(1, _BATCH_CELLS // (len(self.sample) * len(self.sample.cells.arms)))
        return np.vstack([self._refit(counts[i : i + step]) for i in range(0, len(counts), step)])

    def _refit(self, counts: Array) -> Array:
        screened = self._screen(counts)
        kept = self.sample.counted(screened.counts)
        by_split = []
        for model, chances in zip(self.models, screened.propensities, strict=True):
            outcomes = [self._outcome(model, kept, arm).values for arm in self.sample.cells.arms]
            predicted = [values.copy() for values in outcomes] if self.corrected else []
            scores = self._scores(kept, chances, outcomes)
            means = self._means(kept, scores)
            thetas = self._thetas(kept, scores, screened.membership)
            means.update({theta: own.value for theta, own in thetas.items()})
            if self.corrected:
                for at in map(int, np.flatnonzero(np.isfinite(as_matrix(means)).all(axis=1))):
                    self._correct(means, kept, chances, predicted, thetas, at, errors=False)
            by_split.append(as_matrix(self.estimands.define(means)))
        values = np.mean(by_split, axis=0)
        weights = self.sample.weighted(kept)
        for cell in self.sample.cells:
            values[~weights[:, self.sample.cells[cell]].any(axis=1)] = np.nan
        return np.asarray(values)

    def splits(self) -> Iterator[Split]:
        """The fit to the full sample."""
        screened = self._screen(None)
        kept = self.sample.counted(screened.counts)
        for model, chances in zip(self.models, screened.propensities, strict=True):
            outcomes = [self._outcome(model, screened.counts, a) for a in self.sample.cells.arms]
            scores = self._scores(kept, chances, [fitted.values.copy() for fitted in outcomes])
            means = self._means(kept, scores)
            influence = self._influence(kept[0], scores, means)
            thetas = self._thetas(kept, scores, screened.membership)
            means.update({theta: own.value for theta, own in thetas.items()})
            if not np.isfinite(as_matrix(means)).all():
                raise self._unpredicted()
            found = None
            if self.corrected:
                predicted = [fitted.values for fitted in outcomes]
                found = self._correct(means, kept, chances, predicted, thetas, 0, errors=True)
            for theta, own in thetas.items():
                added = 0 if found is None else found.values.get(theta, 0) / own.weights.sum()
                influence = np.vstack([influence, own.influence + added * own.influence_at_one])
            values = as_matrix(means)[0]
            propensities = [chance[0] for chance in chances]
            yield Split(tuple(means), values, influence, kept[0] > 0, propensities, outcomes, found)

    def _thetas(
        self, counts: Array, scores: list[Array], membership: Chances
    ) -> dict[Theta, ThetaFit]:
        if self.second_stage is None:
            return {}
        return dict(self.second_stage.thetas(counts, scores, membership))

    def _correct(
        self,
        means: dict[Moment, Array],
        counts: Array,
        chances: Chances,
        outcomes: list[Array],
        thetas: dict[Theta, ThetaFit],
        at: int,
        *,
        errors: bool,
    ) -> Corrections:
        """Add the image features' part to the ``means`` of the replicate ``at``, in place."""
        sample = self.sample
        targets = list(balancing.potential_outcomes(sample, counts[at]))
        for theta, fit in thetas.items():
            own = fit.weights[at, sample.groups[theta.effect]]
            targets += [
                Population(theta, theta.effect, arm, own, 1 if arm == TREATED else -1)
                for arm in sample.modelled_arms
            ]
        propensities = [1 / self._inverse(chance[at]) for chance in chances]
        predicted = [values[at] for values in outcomes]
        found = balancing.correct(
            sample, counts[at], propensities, predicted, targets, errors=errors
        )
        for moment, value in found.values.items():
            means[moment][at] += value
        return found

    def _unpredicted(self) -> IdentificationError:
        conditions = self.sample.names.conditions
        held = f", or within some value of {listing(conditions)}," if conditions else ""
        return IdentificationError(
            f"A nuisance model gave no prediction for some rows: overall{held} a group has too "
            "few treated or untreated rows, or too little weight. Merge rare levels, or trim less."
        )

    def _screen(self, counts: Array | None) -> _Screened:
        """Fit the probability models, and zero the counts of the rows that are trimmed."""
        names = self.sample.names
        full = counts is None
        propensities = [model.propensities(counts) for model in self.models]
        if self.trim:
            counts = self._trim(counts, list(np.mean(propensities, axis=0)), self.trim, full)
        membership = []
        if self.second_stage is not None:
            membership = two_ways(self.second_stage.focal_probability(self.sample.counted(counts)))
            if self.group_trim:
                counts = self._trim(counts, membership, self.group_trim, full)
            cause = f"{listing(names.conditions)} separate the two groups"
            self._check_certain(counts, membership, full, cause, "Coarsen them, or set trim.")
        if not self.clip:
            apart = "the levels of" if names.classes else "rows with and without"
            cause = f"the covariates separate {apart} {names.treatment}"
            remedy = (
                "Merge rare categories, drop covariates that reveal the class, set trim, or use "
                "the default method."
            )
            for chances in propensities:
                self._check_certain(counts, chances, full, cause, remedy)
        return _Screened(counts, propensities, membership)

    def _trim(self, counts: Array | None, chances: Chances, limit: float, full: bool) -> Array:
        kept = self.sample.counted(counts) * (np.min(chances, axis=0) >= limit)
        if full:
            when = f" after trimming at {limit:g}"
            self.distinct.whole.check_cells(self.distinct.spread(kept[0]), when)
        return np.asarray(kept)

    def _check_certain(
        self, counts: Array | None, chances: Chances, full: bool, cause: str, remedy: str
    ) -> None:
        """Fail if a row in use has a probability of 0; make unused ones harmless, in place."""
        if all(chance.min() > _CERTAIN for chance in chances):
            return
        certain = np.min(chances, axis=0) <= _CERTAIN
        used = certain & (self.sample.counted(counts) > 0)
        if full and used.any():
            raise IdentificationError(
                f"Perfect separation: {cause}, so {used[0] @ self.sample.tally:,.0f} rows have a "
                f"fitted probability of 0 or 1 and nothing to be compared with. {remedy}"
            )
        for chance in chances:
            chance[certain] = 1 / len(chances)
            chance[used.any(axis=1)] = np.nan

    def _outcome(self, model: Model, counts: Array | None, arm: int) -> Fitted:
        sample = self.sample
        if arm not in sample.modelled_arms:
            values = np.full(sample.counted(counts).shape, sample.untreated_value)
            return Fitted(values, np.zeros((len(sample.groups), len(sample.covariates.names))))
        fitted = model.outcome(counts, arm)
        if not self.like_cdgd and sample.binary:
            np.clip(fitted.values, 0, 1, out=fitted.values)
        return fitted

    def _scores(self, counts: Array, chances: Chances, predictions: list[Array]) -> list[Array]:
        """Turn each arm's predictions, in place, into doubly robust pseudo-outcomes."""
        sample = self.sample
        weights = counts if self.like_cdgd else sample.weighted(counts)
        sizes = np.array([weights[:, rows].sum(axis=1) for rows in sample.groups])
        for arm, predicted in enumerate(predictions):
            cells = sample.cells.of_arm(arm)
            inverses = [self._inverse(chances[arm][:, cell]) for cell in cells]
            totals = np.array(
                [
                    np.einsum("ij,ij->i", weights[:, c], own)
                    for c, own in zip(cells, inverses, strict=True)
                ]
            )
            scales = sizes / totals
            if self.like_cdgd:
                scales[:] = sizes.sum(axis=0) / totals.sum(axis=0)
            for cell, correction, scale in zip(cells, inverses, scales, strict=True):
                correction *= scale[:, None]
                correction *= sample.outcome[cell] - predicted[:, cell]
                predicted[:, cell] += correction
        return predictions

    def _inverse(self, chances: Array) -> Array:
        if not self.clip:
            return np.asarray(1 / chances)
        clipped = np.clip(chances, self.clip, 1 - self.clip)
        return np.asarray(np.reciprocal(clipped, out=clipped))

    def _variables(self, scores: list[Array], group: int) -> Iterator[tuple[Mean, Array]]:
        sample = self.sample
        rows = sample.groups[group]
        return estimands.variables(
            GroupRows(
                group=group,
                outcome=sample.outcome[rows],
                arm=sample.treatment[rows],
                potential=[score[:, rows] for score in scores],
            )
        )

    def _means(self, counts: Array, scores: list[Array]) -> dict[Moment, Array]:
        weighted = self.sample.weighted(counts)
        means: dict[Moment, Array] = {}
        for group, rows in enumerate(self.sample.groups):
            weights = weighted[:, rows]
            total = weights.sum(axis=1)
            for name, values in self._variables(scores, group):
                if values.ndim == 1:
                    means[name] = weights @ values / total
                else:
                    means[name] = np.einsum("ij,ij->i", weights, values) / total
        return means

    def _influence(self, counts: Array, scores: list[Array], means: dict[Moment, Array]) -> Array:
        """One row for each of ``means``, in their order."""
        weighted = self.sample.weighted(counts)
        out = np.zeros((len(means), len(counts)))
        lines = dict(zip(means, out, strict=True))
        for group, rows in enumerate(self.sample.groups):
            shares = weighted[rows] / weighted[rows].sum()
            for name, values in self._variables(scores, group):
                lines[name][rows] = shares * (values - means[name])
        return out

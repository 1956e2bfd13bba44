"""The one-step estimator, as a function of row counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.conditional import SecondStage
from gapdecomp.decomposition.estimands import Estimands
from gapdecomp.decomposition.nuisance import Fitted, Model, or_ones
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import IdentificationError
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.coding import is_binary

_CERTAIN = 1e-12  # a fitted probability this close to 0 or 1 is what separation converges to


@dataclass(frozen=True)
class Fit:
    """The full-sample means with their influence values, and the first repeat's predictions."""

    means: Array
    influence: Array
    kept: Array
    propensity: Array  # before clipping
    outcomes: list[Fitted]


@dataclass(frozen=True)
class Estimator:
    sample: Sample
    models: Sequence[Model]  # one per repeat
    second_stage: SecondStage | None
    estimands: Estimands
    trim: tuple[float, float]
    clip: float
    like_cdgd: bool  # pool the groups when normalising inverse weights; leave predictions unbounded

    def __call__(self, counts: Array) -> Array:
        """Every estimand, refitted under each row of ``counts``."""
        kept, propensities, focal = self._screen(counts)
        assert kept is not None
        means = []
        for model, propensity in zip(self.models, propensities, strict=True):
            scores = [
                self._score(kept, propensity, self._outcome(model, kept, d).values, d)
                for d in (0, 1)
            ]
            means += self._means(kept, scores)
            if self.second_stage is not None and focal is not None:
                means += [theta for theta, _ in self.second_stage.thetas(kept, scores, focal)]
        values = self.estimands(np.stack(means, axis=1))
        for g in (0, 1):
            for d in (0, 1):
                values[~self.sample.weighted(kept)[:, self.sample.cell(g, d)].any(axis=1)] = np.nan
        return values

    def fit(self) -> Fit:
        sample = self.sample
        trimmed, propensities, focal = self._screen(None)
        kept, raw = or_ones(sample, trimmed), propensities[0][0].copy()
        means, influence = [], []
        first: list[Fitted] = []
        for model, propensity in zip(self.models, propensities, strict=True):
            outcomes = [self._outcome(model, trimmed, d) for d in (0, 1)]
            first = first or outcomes
            scores = [self._score(kept, propensity, outcomes[d].values.copy(), d) for d in (0, 1)]
            own = self._means(kept, scores)
            means += own
            influence.append(self._influence(kept[0], scores, own))
            if self.second_stage is not None and focal is not None:
                for theta, values in self.second_stage.thetas(kept, scores, focal):
                    means.append(theta)
                    influence.append(values)
        if not np.isfinite(means).all():
            held = (
                f", or within some value of {listing(sample.names.conditions)},"
                if focal is not None
                else ""
            )
            raise IdentificationError(
                f"A nuisance model gave no prediction for some rows: overall{held} a group has too "
                "few treated or untreated rows, or too little weight. Merge rare levels, or trim "
                "less."
            )
        stacked = influence[0] if len(influence) == 1 else np.concatenate(influence)
        return Fit(np.concatenate(means), stacked, kept[0] > 0, raw, first)

    def _screen(self, counts: Array | None) -> tuple[Array | None, list[Array], Array | None]:
        """Fit the probability models, and zero the counts of the rows that are trimmed."""
        names, full = self.sample.names, counts is None
        propensities = [model.propensity(counts) for model in self.models]
        if self.trim[0]:
            counts = self._trim(counts, np.mean(propensities, axis=0), self.trim[0], full)
        focal = None
        if self.second_stage is not None:
            focal = self.second_stage.focal_probability(or_ones(self.sample, counts))
            if self.trim[1]:
                counts = self._trim(counts, focal, self.trim[1], full)
            cause = f"{listing(names.conditions)} separate the two groups"
            self._check_certain(
                counts, focal, cause if full else None, "Coarsen them, or set trim."
            )
        if not self.clip:
            cause = f"the covariates separate rows with and without {names.treatment}"
            remedy = (
                "Merge rare categories, drop covariates that reveal the class, set trim, or use "
                "the default method."
            )
            for propensity in propensities:
                self._check_certain(counts, propensity, cause if full else None, remedy)
        return counts, propensities, focal

    def _trim(self, counts: Array | None, probability: Array, limit: float, full: bool) -> Array:
        kept = or_ones(self.sample, counts) * ((probability >= limit) & (probability <= 1 - limit))
        if full:
            self.sample.check_cells(kept[0], f" after trimming at {limit:g}")
        return np.asarray(kept)

    def _check_certain(
        self, counts: Array | None, probability: Array, cause: str | None, remedy: str
    ) -> None:
        """Fail if a row in use has a probability of 0 or 1; make unused ones harmless."""
        if probability.min() > _CERTAIN and probability.max() < 1 - _CERTAIN:
            return
        certain = (probability <= _CERTAIN) | (probability >= 1 - _CERTAIN)
        used = certain & (or_ones(self.sample, counts) > 0)
        if cause and used.any():
            raise IdentificationError(
                f"Perfect separation: {cause}, so {used.sum():,} rows have a fitted probability of "
                f"0 or 1 and nothing to be compared with. {remedy}"
            )
        probability[certain] = 0.5
        probability[used.any(axis=1)] = np.nan

    def _outcome(self, model: Model, counts: Array | None, d: int) -> Fitted:
        sample = self.sample
        if d == 0 and sample.untreated_value is not None:
            values = np.full(or_ones(sample, counts).shape, sample.untreated_value)
            return Fitted(values, np.zeros((2, len(sample.covariates.names))))
        fitted = model.outcome(counts, d)
        if not self.like_cdgd and is_binary(sample.outcome):
            np.clip(fitted.values, 0, 1, out=fitted.values)
        return fitted

    def _score(self, counts: Array, propensity: Array, predicted: Array, d: int) -> Array:
        """Turn predictions of Y(d), in place, into doubly robust pseudo-outcomes."""
        sample = self.sample
        cells = [sample.cell(g, d) for g in (0, 1)]
        chances = [propensity[:, cell] if d else 1 - propensity[:, cell] for cell in cells]
        if self.clip:
            chances = [np.clip(chance, self.clip, 1 - self.clip) for chance in chances]
        weights = counts if self.like_cdgd else sample.weighted(counts)
        inverse = np.array(
            [(weights[:, c] / p).sum(axis=1) for c, p in zip(cells, chances, strict=True)]
        )
        sizes = np.array([weights[:, rows].sum(axis=1) for rows in sample.groups])
        scales = (
            [sizes.sum(axis=0) / inverse.sum(axis=0)] * 2 if self.like_cdgd else sizes / inverse
        )
        for cell, chance, scale in zip(cells, chances, scales, strict=True):
            residual = sample.outcome[cell] - predicted[:, cell]
            residual /= chance
            residual *= scale[:, None]
            predicted[:, cell] += residual
        return predicted

    def _variables(self, scores: list[Array], rows: slice) -> Iterator[Array]:
        """The variables whose means the estimands take, in the order that they expect."""
        y, d = self.sample.outcome[rows], self.sample.treatment[rows]
        yield from (y, scores[0][:, rows], d, scores[1][:, rows] - scores[0][:, rows], y * d)
        if self.sample.kinds is not None:
            for k in range(self.estimands.kinds):
                member = (self.sample.kinds[rows] == k).astype(float)
                yield from (member, member * y)

    def _means(self, counts: Array, scores: list[Array]) -> list[Array]:
        weighted, means = self.sample.weighted(counts), []
        for rows in self.sample.groups:
            weights = weighted[:, rows]
            total = weights.sum(axis=1)
            for v in self._variables(scores, rows):
                means.append(
                    (weights @ v if v.ndim == 1 else np.einsum("ij,ij->i", weights, v)) / total
                )
        return means

    def _influence(self, counts: Array, scores: list[Array], means: list[Array]) -> Array:
        weighted, out, at = self.sample.weighted(counts), np.zeros((len(means), len(counts))), 0
        for rows in self.sample.groups:
            shares = weighted[rows] / weighted[rows].sum()
            for variable in self._variables(scores, rows):
                out[at, rows] = shares * (variable - means[at])
                at += 1
        return out

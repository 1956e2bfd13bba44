"""The search for steps and products that the default models miss.

A candidate is judged by the sum of its score statistics: for the class within each group, and for
the outcome within each cell. The best is added while it passes a Bonferroni bound.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.candidates import Column, Residuals, Steps, centred, product_scores
from gapdecomp.decomposition.distinct import Distinct
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import ModelWarning
from gapdecomp.inference.linear import Design
from gapdecomp.inference.logistic import Logit, probabilities
from gapdecomp.inference.multinomial import Multinomial

MOST_TERMS = 8
STRONGEST = 24  # with more covariates than this, only those most tied to the class or outcome
LEVEL = 0.05
_LEVEL_OF_EACH = 0.01
ADDED = "The search added"
_SHORTLIST = 8  # of the steps and of the products, this many get the exact statistic
_REMEDY = "give decompose boosted trees as outcome_model and propensity_model"


@dataclass(frozen=True)
class _Best:
    column: Column
    p_value: float  # multiplied by the number of candidates
    p_of_each: float  # the larger of the plain p-values for the class alone and the outcome alone

    @property
    def missed_by_both(self) -> bool:
        """A term that only one of the two kinds of model lacks causes no bias."""
        return self.p_value < LEVEL and self.p_of_each < _LEVEL_OF_EACH


class _Scores(NamedTuple):
    """Each candidate's score in each of a model's rows, and the variance expected of their sum."""

    rows: slice
    by_row: Array
    expected: Array


def searched(distinct: Distinct, remarks: Remarks) -> Distinct:
    """The sample, with any terms that the search finds among its covariates."""
    sample = distinct.sample
    matrix = sample.covariates
    chosen = _strongest(sample)
    pool = [Column(matrix.names[j], matrix.columns[:, j].copy(), matrix.shift[j]) for j in chosen]
    steps = _with_cuts(pool, sample)
    linear = _Models.fit(distinct, pool)
    models = linear
    added: list[Column] = []
    while (best := models.best(steps, products=True)).p_value < LEVEL and len(added) < MOST_TERMS:
        added.append(best.column)
        models = _Models.fit(distinct, [*pool, *added], models)

    both = f"the models of {sample.names.treatment} and {sample.names.outcome} both"
    effect = "so 'selection' and 'effect' may be biased"
    if best.missed_by_both:
        cause = f"After {MOST_TERMS} added terms, {both} still miss one ({best.column.name})"
        remarks.warn(ModelWarning(f"{cause}, {effect}. Add such terms yourself, or {_REMEDY}."))
    elif len(pool) > 1 and models.best(linear.index_steps(), products=False).missed_by_both:
        cause = f"Along a sum of several covariates, {both} miss a step that no one term gives"
        remarks.warn(ModelWarning(f"{cause}, {effect}. Add that step yourself, or {_REMEDY}."))
    return _with_terms(distinct, added, remarks) if added else distinct


def _with_cuts(columns: list[Column], sample: Sample) -> list[Steps]:
    found = (Steps.of(column, sample.tally) for column in columns)
    return [steps for steps in found if len(steps.cuts)]


def _with_terms(distinct: Distinct, added: list[Column], remarks: Remarks) -> Distinct:
    names = [column.name for column in added]
    remarks.note(f"{ADDED} {len(added)} term(s) that linear models miss: {'; '.join(names)}.")
    return distinct.with_columns(names, [column.values for column in added])


def _strongest(sample: Sample) -> Array:
    """The covariates to search among, by their score statistics for the class and the outcome."""
    count = len(sample.covariates.names)
    if count <= STRONGEST:
        return np.arange(count)
    forks = [fork for group in range(len(sample.groups)) for fork in sample.cells.forks(group)]
    targets = [(fork.rows, sample.upper(fork)) for fork in forks]
    targets += [(sample.cells[cell], sample.outcome[sample.cells[cell]]) for cell in sample.cells]
    strength = np.zeros(count)
    for rows, target in targets:
        if np.ptp(target) > 0:
            y = centred(target, sample.tally[rows])
            counted = sample.tally[rows] * y
            strength += (counted @ sample.covariates.columns[rows]) ** 2 / (counted @ y)
    return np.sort(np.argsort(-strength / sample.variances, kind="stable")[:STRONGEST])


def _standard(values: Array, counts: Array) -> Array:
    values = centred(values, counts)
    return np.asarray(values / (np.sqrt(counts @ values**2 / counts.sum()) or 1))


def _of_class(sample: Sample, rows: slice, observed: Array, p: Array) -> Residuals:
    counts = sample.tally[rows]
    return Residuals(rows, counts, counts * (observed - p), counts * p * (1 - p), of_class=True)


def _of_outcome(sample: Sample, rows: slice, x: Array) -> Residuals:
    counts = sample.tally[rows]
    y = _standard(sample.outcome[rows], counts)
    counted = x.T * counts
    left = y - x @ np.linalg.solve(counted @ x + _penalty(x.shape[1]), counted @ y)
    variance = counts @ left**2 / counts.sum()
    return Residuals(rows, counts, counts * left, counts * variance, of_class=False)


def _penalty(width: int) -> Array:
    return np.diag(np.r_[0, np.ones(width - 1)])


def _one_class(
    sample: Sample, group: int, design: Design, start: Array | None
) -> tuple[Array, list[Residuals]]:
    """The coefficients of a group's model of the class, and its residuals."""
    rows = sample.groups[group]
    d = sample.treatment[rows]
    coefficients = Logit.fit(design, d, sample.tally[rows], start).coefficients
    p = probabilities(design, coefficients[None])[0]
    return coefficients, [_of_class(sample, rows, d, p)]


def _several_classes(
    sample: Sample, group: int, design: Design, start: Array | None
) -> tuple[Array, list[Residuals]]:
    """The same with coefficients by class, and residuals at each fork."""
    rows = sample.groups[group]
    arms = sample.treatment[rows].astype(np.intp)
    model = Multinomial.fit(design, arms, sample.tally[rows], start)
    if not np.isfinite(model.coefficients).all():
        return model.coefficients, []
    chances = model.probabilities(model.coefficients[None], np.arange(len(design.matrix)))[0]
    found = []
    for fork in sample.cells.forks(group):
        own = chances[:, fork.rows.start - rows.start : fork.rows.stop - rows.start]
        p = own[fork.middle : fork.high].sum(axis=0) / own[fork.low : fork.high].sum(axis=0)
        found.append(_of_class(sample, fork.rows, sample.upper(fork), p))
    return model.coefficients, found


def _direction(coefficients: Array) -> Array:
    """The log odds of one class, or the direction along which several differ most."""
    if coefficients.ndim == 1:
        return coefficients
    return np.asarray(np.r_[0, np.linalg.svd(coefficients[:, 1:], full_matrices=False)[2][0]])


@dataclass(frozen=True, eq=False)
class _Models:
    """A ridge logit for the class in each group, and a ridge regression in each cell."""

    distinct: Distinct
    columns: list[Column]
    x: Array  # a constant, and the standardised columns
    residuals: list[Residuals]
    logits: dict[int, Array]  # by group, where the model converged

    @classmethod
    def fit(
        cls, distinct: Distinct, columns: list[Column], before: _Models | None = None
    ) -> _Models:
        """The models of the class start from those ``before``, which lack the last column."""
        sample = distinct.sample
        standard = [_standard(column.values, sample.tally) for column in columns]
        x = np.array([np.ones(len(sample)), *standard]).T
        penalty = _penalty(x.shape[1])
        residuals = []
        logits = {}
        for group, rows in enumerate(sample.groups):
            design = replace(Design.plain(x[rows]), penalty=penalty)
            model = _several_classes if sample.names.classes else _one_class
            start = None
            if before is not None and group in before.logits:
                start = np.insert(before.logits[group], len(columns), 0, axis=-1)
            coefficients, found = model(sample, group, design, start)
            if np.isfinite(coefficients).all():
                residuals += found
                logits[group] = coefficients
        for cell in sample.cells:
            rows = sample.cells[cell]
            if np.ptp(sample.outcome[rows]) > 0:
                residuals.append(_of_outcome(sample, rows, x[rows]))
        return cls(distinct, columns, x, residuals, logits)

    def index_steps(self) -> list[Steps]:
        """The steps in each group's log odds of the class."""
        directions = map(_direction, self.logits.values())
        # Summed column by column, equal rows get equal values, and so one side of every cut.
        log_odds = [reduce(np.add, self.x.T * own[:, None]) for own in directions]
        columns = [Column("the log odds", values) for values in log_odds]
        return _with_cuts(columns, self.distinct.sample)

    def best(self, steps: list[Steps], *, products: bool) -> _Best:
        shortlist = self._best_steps(steps)
        tried = sum(len(found.cuts) for found in steps)
        if products:
            shortlist += self._best_products()
            tried += len(self.columns) * (len(self.columns) + 1) // 2
        if not shortlist or not self.residuals:
            return _Best(self.columns[0], 1.0, 1.0)
        counts = self.distinct.sample.tally
        candidates = np.array([_standard(column.values, counts) for column in shortlist]).T
        at, statistics = self._winner([self._scores(candidates, model) for model in self.residuals])

        def p_value(own: Array) -> float:
            return float(special.chdtrc(max(1, np.count_nonzero(own)), own.sum()))

        of_class = np.array([model.of_class for model in self.residuals])
        each = max(p_value(statistics[of_class]), p_value(statistics[~of_class]))
        return _Best(shortlist[at], tried * p_value(statistics), each)

    def _best_steps(self, steps: list[Steps]) -> list[Column]:
        ranked = [(found.scores(self.residuals), found) for found in steps]
        ranked.sort(key=lambda pair: -pair[0].max())
        return [found.column.above(found.cuts[own.argmax()]) for own, found in ranked[:_SHORTLIST]]

    def _best_products(self) -> list[Column]:
        scores = product_scores(self.x[:, 1:], self.residuals)
        first, second = np.triu_indices(len(self.columns))
        best = np.argsort(-scores[first, second], kind="stable")[:_SHORTLIST]
        counts = self.distinct.sample.tally
        return [self.columns[first[k]].times(self.columns[second[k]], counts) for k in best]

    def _scores(self, candidates: Array, model: Residuals) -> _Scores:
        """The candidates' scores in one model, net of the terms that it already has."""
        x = self.x[model.rows]
        weighted = x.T * model.variances
        normal = weighted @ x + 1e-9 * model.variances.sum() * _penalty(x.shape[1])
        z = candidates[model.rows]
        z = z - x @ np.linalg.solve(normal, weighted @ z)
        expected = model.variances @ z**2
        expected[expected <= 1e-8 * model.variances.sum()] = np.inf  # one that hardly varies
        return _Scores(model.rows, z.T * model.values, expected)

    def _winner(self, models: list[_Scores]) -> tuple[int, Array]:
        """The best candidate, and its statistic in each model.

        A statistic takes the larger of the expected and the robust variance: the second alone is
        far too small where a candidate picks rows with no errors. The first is the cheaper, and
        rules most candidates out.
        """
        squares = np.array([model.by_row.sum(axis=1) ** 2 for model in models])
        expected = np.array([model.expected for model in models])
        at_most = (squares / expected).sum(axis=0)
        winner, best = 0, np.zeros(len(models))
        for at in np.argsort(-at_most, kind="stable"):
            if not at_most[at] > best.sum():
                break
            robust = [self.distinct.square(model.by_row[at], model.rows) for model in models]
            statistics = squares[:, at] / np.maximum(expected[:, at], robust)
            if statistics.sum() > best.sum():
                winner, best = int(at), statistics
        return winner, best

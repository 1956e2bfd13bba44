"""The nuisance models: each arm's propensity and outcome, given the group and the annotations.

A model maps row counts, with one row of them per replicate, to predictions for every row. A
replicate that fails gives NaN, but a failure on the sample itself is an error that says why.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import ARMS, GROUPS
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.folds import assign_folds, fit_clone, fixed_stream, is_classifier
from gapdecomp.inference.linear import Design, independent, inverted, own_parts, solve
from gapdecomp.inference.logistic import Logit, Multinomial
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import column
from gapdecomp.inputs.joining import aligned
from gapdecomp.inputs.rows import Rows

# Our name for each supplied prediction, and cdgd's.
_FIRST_STAGE = {"propensity": "pi", "untreated": "mu0", "treated": "mu1"}
_SECOND_STAGE = {"focal_probability": "r1"} | {
    f"{ours}_{side}": f"{theirs}_g{group}"
    for ours, theirs in (("prevalence", "e"), ("untreated", "m_d0"), ("treated", "m_d1"))
    for group, side in enumerate(("reference", "focal"))
}
_OUTCOMES = ("untreated", "treated")


@dataclass(frozen=True)
class CellMeans:
    """The model where there are no annotations."""

    sample: Sample

    def propensities(self, counts: Array) -> Sequence[Array]:
        sample = self.sample
        return [self._means(counts, sample.arm == k, sample.groups) for k in sample.cells.arms]

    def outcome(self, counts: Array, arm: int) -> Array:
        return self._means(counts, self.sample.outcome, self.sample.cells.of_arm(arm))

    def _means(self, counts: Array, values: Array, sources: list[slice]) -> Array:
        weights = self.sample.weighted(counts)
        means = [weights[:, rows] @ values[rows] / weights[:, rows].sum(axis=1) for rows in sources]
        return np.repeat(np.column_stack(means), self.sample.cells.sizes.sum(axis=1), axis=1)


def class_model(sample: Sample) -> type[Logit]:
    return Logit if len(sample.cells.arms) == len(ARMS) else Multinomial


@dataclass(frozen=True, eq=False)
class Regressions:
    """A logit and least squares, fitted to all the rows.

    If they are penalised, each prediction is less the part that it owes to the row itself, or to
    its cluster. Those parts are the sample's, and stay as they are in a replicate.
    """

    sample: Sample
    design: Design
    weighted: bool = False  # whether they are fitted under the survey weights
    basis: Array | None = None  # from the design's columns to the covariates, if those differ

    def weights(self, counts: Array) -> Array:
        return self.sample.weighted(counts) if self.weighted else counts

    def propensities(self, counts: Array) -> Sequence[Array]:
        logit, own = self._of_class
        return logit.predict(logit.refit(self.weights(counts)), own)

    def outcome(self, counts: Array, arm: int) -> Array:
        fits, own = self._of_outcome.get(arm, (None, 0.0))
        if fits is None or not np.array_equal(counts, self.sample.counts[None]):
            fits, _ = self._least_squares(counts, arm)
        return self.design.predict(fits) - own

    def slopes(self, counts: Array, arm: int) -> Array:
        (fit,), _ = self._least_squares(counts[None], arm)
        slopes = np.array([fit[index[1:]] for index in self.design.index])
        return slopes if self.basis is None else slopes @ self.basis.T

    def _least_squares(self, counts: Array, arm: int) -> tuple[Array, Array]:
        """The coefficients, and the normal matrices."""
        design, weights, cells = self.design, self.weights(counts), self.sample.cells.of_arm(arm)
        normal = design.normal(weights, cells)
        right = design.right(weights, self.sample.outcome, cells)
        fits = solve(normal, right)
        if design.penalty is None and (failed := np.isnan(fits[:, 0])).any():
            target = design.normal(weights[failed])
            fits[failed] = solve(normal[failed], right[failed], target=target)
            if np.isnan(fits[0, 0]) and np.array_equal(counts[0], self.sample.counts):
                lost = ~independent(normal[0])[len(GROUPS) :]
                names = listing(np.array(self.sample.covariates.names)[lost])
                raise IdentificationError(
                    f"Among rows with {self.sample.names.where(arm)}, the covariates {names} are "
                    "constant or collinear, so method='parametric' cannot predict the other rows. "
                    "Drop or merge them, or use the default method."
                )
        return fits, normal

    @cached_property
    def _of_class(self) -> tuple[Logit, Array | float]:
        """The sample's fit, from which every replicate's starts, and each row's own part."""
        sample = self.sample
        logit = class_model(sample).fit(self.design, sample.arm, self.weights(sample.counts))
        if not np.isfinite(logit.coefficients).all():
            raise IdentificationError(
                f"The model of {sample.names.treatment} did not converge: the covariates separate "
                "its levels. Drop the covariates that reveal the class."
            )
        if self.design.penalty is None:
            return logit, 0.0
        return logit, logit.own_parts(self.weights(np.ones(len(sample))), sample.members)

    @cached_property
    def _of_outcome(self) -> dict[int, tuple[Array, Array]]:
        """Likewise by arm, if they are penalised."""
        sample, design, found = self.sample, self.design, {}
        for arm in () if design.penalty is None else sample.modelled_arms:
            fits, normal = self._least_squares(sample.counts[None], arm)
            each = self.weights(1.0 * (sample.arm == arm))
            left = each * (sample.outcome - design.predict(fits)[0])
            found[arm] = fits, own_parts(design, inverted(normal[0]), left, each, sample.members)
        return found


def parametric(sample: Sample) -> Regressions:
    """cdgd's models: an intercept for each group and common slopes, unpenalised and in sample."""
    slopes = len(GROUPS) + np.arange(len(sample.covariates.names))
    design = Design(sample.covariates.values, sample.groups, [np.r_[g, slopes] for g in GROUPS])
    for arm in sample.modelled_arms:
        if (rows := sample.table_cells.sizes[:, arm].sum()) <= design.size:
            raise IdentificationError(
                f"method='parametric' has {design.size:,} coefficients to fit on the {rows:,} rows "
                f"with {sample.names.where(arm)}. Use fewer covariates, or the default method."
            )
    return Regressions(sample, design)


def ridge(sample: Sample, *, weighted: bool) -> Regressions:
    """``a_g + x'b + (G - 1/2) x'c`` on standardised x, penalised by ``lambda (|b|² + |c|²)``.

    That is fitted as one slope vector per group on the unscaled x, with the penalty rewritten.
    """
    matrix, variances, basis = sample.covariates.values, sample.variances, None
    # A fixed penalty: tuning it for prediction shrinks the confounders and ruins coverage.
    strength = max(1.0, len(variances) / 10)
    if len(variances) > len(sample):  # ridge slopes lie in the span of the rows
        columns, scale = sample.covariates.columns, np.sqrt(variances)
        rotation, triangle = np.linalg.qr(((columns - columns.mean(axis=0)) / scale).T)
        basis = rotation / scale[:, None]
        variances = np.ones(len(sample))
        matrix = np.c_[variances, triangle.T]
    penalty = np.kron([[1.25, -0.75], [-0.75, 1.25]], np.diag(np.r_[0, strength * variances]))
    index = list(np.arange(len(penalty)).reshape(len(GROUPS), -1))
    return Regressions(sample, Design(matrix, sample.groups, index, penalty), weighted, basis)


def with_folds(sample: Sample, count: int, repeats: int) -> Sample:
    """Each fold gets its share of every cell, and clusters stay whole. No seed is involved."""
    content = [sample.covariates.columns, sample.outcome, sample.group, sample.arm]
    content += [] if sample.weights is None else [sample.weights]
    content += [] if sample.features is None else [sample.features.values[: len(sample)]]
    units, cells = sample.keys.ranked_units(*content), sample.cells

    def dealt(rng: np.random.Generator) -> Array:
        for _ in range(100 if units.max() + 1 >= count else 0):
            folds = assign_folds(units, cells.codes, count, rng)
            if all(np.ptp(folds[cells[cell]]) for cell in cells):
                return folds
        raise IdentificationError(
            f"The {units.max() + 1:,} rows or clusters cannot fill {count} folds so that each "
            "class of each group is in two. Change folds, or use the default models."
        )

    return replace(sample, folds=[dealt(fixed_stream(repeat)) for repeat in range(repeats)])


@dataclass(frozen=True, eq=False)
class _Learners:
    default: Regressions  # which stands in for an estimator that is None
    folds: Array
    inputs: Array
    outcome_model: Any
    propensity_model: Any
    seed: int

    def propensities(self, counts: Array) -> Sequence[Array]:
        if self.propensity_model is None:
            return self.default.propensities(counts)
        sample = self.default.sample
        arms = len(sample.cells.arms)
        return list(self._predict(self.propensity_model, sample.arm, counts, counts > 0, arms))

    def outcome(self, counts: Array, arm: int) -> Array:
        if self.outcome_model is None:
            return self.default.outcome(counts, arm)
        sample = self.default.sample
        used = (counts > 0) & (sample.arm == arm)
        return self._predict(self.outcome_model, sample.outcome, counts, used)[0]

    def _predict(self, model: Any, y: Array, counts: Array, used: Array, arms: int = 0) -> Array:
        """The expected value of ``y`` or, given a count of ``arms``, each one's probability."""
        out = np.full((max(arms, 1), *counts.shape), np.nan)
        for replicate, own in enumerate(counts):
            for held in self.folds == np.unique(self.folds)[:, None]:
                train = used[replicate] & ~held
                try:
                    out[:, replicate, held] = self._fit(model, y, own, train, held, arms)
                except ValueError as error:
                    if np.array_equal(own, self.default.sample.counts):
                        failed = f"{type(model).__name__} failed on a fold of {train.sum():,} rows"
                        raise GapDecompError(f"{failed}: {error}") from error
        return out

    def _fit(
        self, model: Any, y: Array, counts: Array, train: Array, held: Array, arms: int
    ) -> Array:
        y, x = y[train], self.inputs[held]
        if np.ptp(y) == 0 and not arms:  # classifiers refuse a single class
            return np.full(len(x), y[0])
        fitted = fit_clone(model, self.inputs[train], y, counts[train], self.seed)
        if not arms:
            mean = fitted.predict_proba(x)[:, 1] if is_classifier(model) else fitted.predict(x)
            return np.ravel(mean)
        propensities = np.zeros((arms, len(x)))  # a replicate may lack an arm
        propensities[np.unique(y)] = fitted.predict_proba(x).T
        return propensities


@dataclass(frozen=True)
class Supplied:
    columns: dict[str, Array]

    @classmethod
    def read(cls, nuisance: Any, rows: Rows, sample: Sample) -> Self:
        frame = rows.frame
        table = aligned(nuisance, frame, sample.keys.column, "nuisance")
        ours = {old: new for new, old in (_FIRST_STAGE | _SECOND_STAGE).items()}
        table = table.rename(columns=ours).set_axis(frame.index)
        wanted = ["propensity", *(_OUTCOMES[arm] for arm in sample.modelled_arms)]
        if sample.conditions is not None and any(name in table for name in _SECOND_STAGE):
            wanted += _SECOND_STAGE
        columns = {name: _read(table, name, rows.positions)[None] for name in wanted}
        for name in columns.keys() & _OUTCOMES:  # the second stage uses only differences
            columns[name] = columns[name] - sample.offset
        return cls(columns)

    def propensities(self, counts: Array) -> Sequence[Array]:
        return [1 - self.columns["propensity"], self.columns["propensity"].copy()]

    def outcome(self, counts: Array, arm: int) -> Array:
        return self.columns[_OUTCOMES[arm]]


Model = CellMeans | Regressions | _Learners | Supplied


def learners(default: Regressions, outcome_model: Any, propensity_model: Any) -> list[Model]:
    """The user's estimators see G - 1/2, the standardised covariates, and their products."""
    sample = default.sample
    if is_classifier(outcome_model) and not sample.binary:
        raise GapDecompError(
            f"outcome_model is a classifier, but {sample.names.outcome!r} is not binary. Use a "
            "regressor."
        )
    x = sample.covariates.columns
    x = (x - x.mean(axis=0)) / np.sqrt(sample.variances)
    group = sample.group[:, None] - 0.5
    inputs = np.hstack([group, x, group * x])
    return [
        _Learners(default, folds, inputs, outcome_model, propensity_model, seed)
        for seed, folds in enumerate(sample.folds)
    ]


def _read(table: pd.DataFrame, name: str, positions: Array) -> Array:
    try:
        values = coding.numbers(column(table, name).iloc[positions])
    except DataError as error:
        raise DataError(f"In nuisance: {error}") from None
    bad, need = np.isnan(values), "present in every row used"
    if name in ("propensity", "focal_probability"):
        bad, need = ~((values > 0) & (values < 1)), "strictly between 0 and 1"
    if bad.any():
        raise DataError(
            f"The nuisance column {name!r} must be {need}, but is {values[bad][0]:g} in row "
            f"{table.index[positions[bad][0]]}."
        )
    return values

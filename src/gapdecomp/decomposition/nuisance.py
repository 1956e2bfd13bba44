"""The nuisance models: each arm's propensity and outcome, given the group and the annotations.

A model maps row counts, with one row of them per replicate, to predictions for every row. A
replicate that fails gives NaN, but a failure on the sample itself is an error that says why.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import ARMS, GROUPS, TREATED, UNTREATED
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.learners import fit_clone, is_classifier
from gapdecomp.inference.left_out import own_parts
from gapdecomp.inference.linear import Design, independent, solve
from gapdecomp.inference.logistic import Logit, against, inverted
from gapdecomp.inference.multinomial import Multinomial
from gapdecomp.inference.refits import Refits
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import as_frame, check_aligned, column
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.vectors import is_keyed, joined

# Our name for each supplied prediction, and cdgd's.
_FIRST_STAGE = {"propensity": "pi", "untreated": "mu0", "treated": "mu1"}
_SECOND_STAGE = {
    "focal_probability": "r1",
    "prevalence_reference": "e_g0",
    "prevalence_focal": "e_g1",
    "untreated_reference": "m_d0_g0",
    "untreated_focal": "m_d0_g1",
    "treated_reference": "m_d1_g0",
    "treated_focal": "m_d1_g1",
}
_OUTCOMES = {UNTREATED: "untreated", TREATED: "treated"}


class Fitted(NamedTuple):
    """Predicted outcomes and, for a linear model, its first replicate's slopes by group."""

    values: Array
    slopes: Array | None = None


class Model(Protocol):
    def propensities(self, counts: Array) -> list[Array]:
        """Each arm's probability."""

    def outcome(self, counts: Array, arm: int) -> Fitted:
        """The outcome that each row would have in one arm."""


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
    return Regressions(sample, design, _fit_class(sample, design, sample.counts))


def ridge(sample: Sample, *, weighted: bool, of_class: bool) -> Regressions:
    """The default models; with no model ``of_class`` unless it is asked.

    They are ``a_g + x'b + (G - 1/2) x'c`` on standardised x, penalised by ``lambda (|b|² + |c|²)``.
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
    design = Design(matrix, sample.groups, index, penalty)
    weights = sample.weighted(sample.counts) if weighted else sample.counts
    logit = _fit_class(sample, design, weights) if of_class else None
    return Regressions(sample, design, logit, weighted, basis)


def _fit_class(sample: Sample, design: Design, weights: Array) -> Refits | Multinomial:
    """The model of the class on all rows, from which every replicate's starts."""
    model: Logit | Multinomial
    if len(sample.cells.arms) == len(ARMS):
        sizes = sample.cells.sums(weights)
        start = np.zeros(design.size)
        start[[own[0] for own in design.index]] = np.log(sizes[:, TREATED] / sizes[:, UNTREATED])
        model = Logit.fit(design, sample.arm, weights, start)
    else:
        model = Multinomial.fit(design, sample.arm, weights)
    if not np.isfinite(model.coefficients).all():
        raise IdentificationError(
            f"The model of {sample.names.treatment} did not converge: the covariates separate its "
            "levels. Drop the covariates that reveal the class."
        )
    return Refits(model, weights) if isinstance(model, Logit) else model


@dataclass(frozen=True, eq=False)
class Regressions:
    """A logit and least squares, fitted to all the rows.

    If they are ``held_out``, each prediction is less the part that it owes to the row itself, or to
    its cluster. Those parts are the sample's, and stay as they are in a replicate.
    """

    sample: Sample
    design: Design
    logit: Refits | Multinomial | None
    weighted: bool = False  # whether they are fitted under the survey weights
    basis: Array | None = None  # from the design's columns to the covariates, if those differ

    @property
    def held_out(self) -> bool:
        """The penalised models are, and cdgd's are not."""
        return self.design.penalty is not None

    def _weights(self, counts: Array) -> Array:
        return self.sample.weighted(counts) if self.weighted else counts

    def propensities(self, counts: Array) -> list[Array]:
        assert self.logit is not None
        weights = self._weights(counts)
        own = self._own_log_odds if self.held_out else 0.0
        if isinstance(self.logit, Multinomial):
            return list(self.logit.probabilities(self.logit.refit(weights), own).swapaxes(0, 1))
        log_odds = self.design.predict(self.logit(weights))
        treated = against(np.subtract(own, log_odds, out=log_odds))
        return [1 - treated, treated]

    def outcome(self, counts: Array, arm: int) -> Fitted:
        design, weights = self.design, self._weights(counts)
        cells = self.sample.cells.of_arm(arm)
        normal = design.normal(weights, cells)
        right = design.right(weights, self.sample.outcome, cells)
        fits = solve(normal, right)
        if not self.held_out and (failed := np.isnan(fits[:, 0])).any():
            target = design.normal(weights[failed])
            fits[failed] = solve(normal[failed], right[failed], target=target)
            if np.isnan(fits[0, 0]) and np.array_equal(counts[0], self.sample.counts):
                raise self._collinear(normal[0], arm)
        slopes = np.array([fits[0, index[1:]] for index in design.index])
        values = design.predict(fits)
        if self.held_out:
            values -= self._own_outcomes[arm]
        return Fitted(values, slopes if self.basis is None else slopes @ self.basis.T)

    @cached_property
    def _own_log_odds(self) -> Array:
        assert self.logit is not None
        return self.logit.own_parts(self._weights(np.ones(len(self.sample))), self.sample.members)

    @cached_property
    def _own_outcomes(self) -> dict[int, Array]:
        sample, design = self.sample, self.design
        weights = self._weights(sample.counts)
        parts = {}
        for arm in sample.modelled_arms:
            cells = sample.cells.of_arm(arm)
            inverse = inverted(design.normal(weights[None], cells)[0])
            fitted = design.predict(design.right(weights[None], sample.outcome, cells) @ inverse)
            each = weights / sample.counts * (sample.arm == arm)
            residuals = each * (sample.outcome - fitted[0])
            parts[arm] = own_parts(design, inverse, residuals, each, sample.members)
        return parts

    def _collinear(self, normal: Array, arm: int) -> IdentificationError:
        lost = np.array(self.sample.covariates.names)[~independent(normal)[len(GROUPS) :]]
        return IdentificationError(
            f"Among rows with {self.sample.names.where(arm)}, the covariates {listing(lost)} are "
            "constant or collinear, so method='parametric' cannot predict the other rows. Drop or "
            "merge them, or use the default method."
        )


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


@dataclass(frozen=True, eq=False)
class _Learners:
    default: Regressions  # which stands in for an estimator that is None
    folds: Array
    inputs: Array
    outcome_model: Any
    propensity_model: Any
    seed: int

    def propensities(self, counts: Array) -> list[Array]:
        if self.propensity_model is None:
            return self.default.propensities(counts)
        sample = self.default.sample
        arms = len(sample.cells.arms)
        return list(self._predict(self.propensity_model, sample.arm, counts, counts > 0, arms))

    def outcome(self, counts: Array, arm: int) -> Fitted:
        if self.outcome_model is None:
            return self.default.outcome(counts, arm)
        sample = self.default.sample
        used = (counts > 0) & (sample.arm == arm)
        return Fitted(self._predict(self.outcome_model, sample.outcome, counts, used)[0])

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
                        raise GapDecompError(
                            f"{type(model).__name__} failed on a fold of {train.sum():,} rows: "
                            f"{error}"
                        ) from error
        return out

    def _fit(
        self, model: Any, y: Array, counts: Array, train: Array, held: Array, arms: int
    ) -> Array:
        y, x = y[train], self.inputs[held]
        if np.ptp(y) == 0 and not arms:  # classifiers refuse a single class
            return np.full(len(x), y[0])
        fitted = fit_clone(model, self.inputs[train], y, counts[train], self.seed)
        if not arms:
            return np.ravel(
                fitted.predict_proba(x)[:, 1] if is_classifier(model) else fitted.predict(x)
            )
        propensities = np.zeros((arms, len(x)))  # a replicate may lack an arm
        propensities[np.unique(y)] = fitted.predict_proba(x).T
        return propensities


@dataclass(frozen=True)
class Supplied:
    """The user's own predictions."""

    columns: dict[str, Array]

    @classmethod
    def read(cls, nuisance: Any, rows: Rows, sample: Sample) -> Supplied:
        table, frame = as_frame(nuisance, "nuisance"), rows.frame
        if (id := sample.keys.column) and is_keyed(table, frame, id):
            table = joined(table, frame, id)
        check_aligned(table if hasattr(nuisance, "index") else range(len(table)), frame, "nuisance")
        ours = {old: new for new, old in (_FIRST_STAGE | _SECOND_STAGE).items()}
        table = table.rename(columns=ours).set_axis(frame.index)
        wanted = ["propensity", *(_OUTCOMES[arm] for arm in sample.modelled_arms)]
        if sample.conditions is not None and any(name in table for name in _SECOND_STAGE):
            wanted += _SECOND_STAGE
        columns = {name: _read(table, name, rows.positions)[None] for name in wanted}
        for name in columns.keys() & _OUTCOMES.values():  # the second stage uses only differences
            columns[name] = columns[name] - sample.offset
        return cls(columns)

    def propensities(self, counts: Array) -> list[Array]:
        return [1 - self.columns["propensity"], self.columns["propensity"].copy()]

    def outcome(self, counts: Array, arm: int) -> Fitted:
        return Fitted(self.columns[_OUTCOMES[arm]])


def _read(table: pd.DataFrame, name: str, positions: Array) -> Array:
    try:
        values = coding.numbers(column(table, name).iloc[positions])
    except DataError as error:
        raise DataError(f"In nuisance: {error}") from None
    if name in ("propensity", "focal_probability"):
        bad = ~((values > 0) & (values < 1))
        need = "strictly between 0 and 1"
    else:
        bad = np.isnan(values)
        need = "present in every row used"
    if bad.any():
        raise DataError(
            f"The nuisance column {name!r} must be {need}, but is {values[bad][0]:g} in row "
            f"{table.index[positions[bad][0]]}."
        )
    return values

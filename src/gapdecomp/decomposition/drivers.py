"""Which covariates produce selection, and whether it would survive reading them as settings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.decomposition import balancing
from gapdecomp.decomposition.estimator import CellMeans, Split
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import (
    FOCAL,
    GROUPS,
    REFERENCE,
    TREATED,
    UNTREATED,
    Key,
    by_cell,
    gap,
    influence,
    shares_of,
)
from gapdecomp.decomposition.settings import ImageFeatures
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.linear import Design

REMAINDER = "(remainder)"
_WITH_ERRORS = 50
_MOST_COLUMNS = 200  # past this the covariates are vectors, whose single columns are not tested
_NAMED = 3
_STRATA = (0.05, 0.2, 0.5, 0.8, 0.95)
_SIGNS = {FOCAL: 1, REFERENCE: -1}


@dataclass(frozen=True)
class Drivers:
    """Each term's part of each group's Cov(D, effect), and the errors of their differences."""

    table: pd.DataFrame
    errors: Array
    df: float = np.inf
    strata: Array | None = None  # of the table's rows by the effect, if only annotations predict it

    def tidy(self, level: float) -> pd.DataFrame:
        values = self.table["estimate"].to_numpy()
        alone = Estimates(tuple(self.table["term"]), values, np.diag(self.errors**2), self.df)
        return self.table.join(alone.tidy(level=level).drop(columns=["term", "estimate"]))


@dataclass(frozen=True, eq=False)
class Attribution:
    """A term's part is its slope in the effect, times its covariance with the class.

    The annotations come first. A setting's part is what it adds to theirs.
    """

    sample: Sample
    split: Split
    linear: Design | None  # of the outcome model, if it is a linear one
    weighted: bool  # whether that was fitted under the survey weights

    def drivers(self, estimates: Estimates) -> Drivers:
        sample = self.sample
        owners = list(sample.covariates.terms)
        by_column = np.array([self._slopes(g) * self._with_class[g] for g in GROUPS])
        if sample.features is not None and (found := self.split.corrections) is not None:
            owners += sample.features.matrix.terms
            shares = by_cell(self.split.means, "share", sample.cells.arms)
            by_column = np.hstack([by_column, -(shares * found.slopes * found.imbalances).sum(1)])
        codes, terms = pd.factorize(np.array(owners, dtype=object))
        parts = np.array([np.bincount(codes, by_column[g]) for g in GROUPS])
        order = np.argsort(-np.abs(gap(parts)), kind="stable")
        left = [estimates[Key("covariance", g)] - parts[g].sum() for g in GROUPS]
        parts = np.column_stack([parts[:, order], left])
        columns = {"focal": parts[FOCAL], "reference": parts[REFERENCE], "estimate": gap(parts)}
        table = pd.DataFrame({"term": [*terms[order], REMAINDER], **columns})
        # The remainder gets none: where the model is right, its first-order error vanishes.
        errors = np.full(len(table), np.nan)
        codes = codes[: len(sample.covariates.terms)]
        if self.linear is not None and sample.given_columns <= _MOST_COLUMNS:
            at = np.flatnonzero(np.isin(order, codes))[:_WITH_ERRORS]
            members = 1.0 * (codes[:, None] == order[at])
            by_unit = self._through_covariances(members)
            for arm in sample.modelled_arms:
                by_unit += self._through_slopes(members if arm == TREATED else -members, arm)
            errors[at] = np.linalg.norm(sample.keys.independent(by_unit), axis=1)
        df = float(estimates.select(["selection"]).dfs[0])
        return Drivers(table, errors, df, self._strata() if sample.features is None else None)

    def _strata(self) -> Array:
        index = self.sample.covariates.columns @ (self._slopes(FOCAL) + self._slopes(REFERENCE))
        index = self.sample.spread(index)
        cuts = np.unique(np.quantile(index, _STRATA, method="lower"))
        return np.unique(np.searchsorted(cuts, index), return_inverse=True)[1].astype(np.int8)

    @cached_property
    def _shares(self) -> list[Array]:
        weights = self.sample.weighted(self.split.counts)
        return [shares_of(weights[rows]) for rows in self.sample.groups]

    @cached_property
    def _with_class(self) -> list[Array]:
        """Each group's Cov(D, X)."""
        sample = self.sample
        return [
            influence(sample.arm[rows], shares) @ sample.covariates.columns[rows]
            for rows, shares in zip(sample.groups, self._shares, strict=True)
        ]

    def _slopes(self, group: int) -> Array:
        sample = self.sample
        if not sample.covariates.names:
            return np.zeros(0)
        untreated, treated = self.split.slopes
        if untreated is not None and treated is not None:
            return np.asarray(treated[group] - untreated[group])
        # Those of the linear function nearest to a non-linear model's effects.
        rows, shares = sample.groups[group], self._shares[group]
        x = sample.covariates.columns[rows]
        x = x - shares @ x
        normal = x.T @ (x * shares[:, None]) + np.diag(1e-9 * sample.variances)
        effects = (self.split.outcomes[TREATED] - self.split.outcomes[UNTREATED])[rows]
        return np.asarray(linalg.cho_solve(linalg.cho_factor(normal), (shares * effects) @ x))

    def _through_covariances(self, members: Array) -> Array:
        """The units' influence on each term's part. ``members`` flags each one's columns."""
        sample = self.sample
        by_row = np.empty((members.shape[1], len(sample)))
        for group, (rows, shares) in enumerate(zip(sample.groups, self._shares, strict=True)):
            effects = (members.T * self._slopes(group)) @ sample.covariates.columns[rows].T
            effects -= (effects @ shares)[:, None]
            effects *= sample.arm[rows] - shares @ sample.arm[rows]
            by_row[:, rows] = _SIGNS[group] * influence(effects, shares)
        return sample.on_group_means(by_row, sample.weighted(self.split.counts))

    def _through_slopes(self, members: Array, arm: int) -> Array:
        sample, design = self.sample, self.linear
        assert design is not None
        weights = sample.weighted(self.split.counts) if self.weighted else self.split.counts
        cells = sample.cells.of_arm(arm)
        normal = design.normal(weights[None], cells)[0]
        normal[np.diag_indices_from(normal)] += 1e-10 * np.diag(normal) + 1e-100
        contrasts = np.zeros((design.size, members.shape[1]))
        for group, index in enumerate(design.index):
            contrasts[index[1:]] += _SIGNS[group] * members * self._with_class[group][:, None]
        solved = linalg.cho_solve(linalg.cho_factor(normal), contrasts)
        residuals = weights * (sample.outcome - self.split.outcomes[arm])
        by_row = np.zeros((members.shape[1], len(sample)))
        for cell, index in zip(cells, design.index, strict=True):
            by_row[:, cell] = residuals[cell] * (design.matrix[cell] @ solved[index]).T
        return sample.by_unit(by_row)


class Dependence(NamedTuple):
    """The covariates that selection rests on, and its estimate with all read as settings."""

    covariates: list[str]
    selection: float


def dependence(sample: Sample, split: Split, estimates: Estimates) -> Dependence | None:
    """None unless selection is shown, and then loses half its size, or a quarter and its sign.

    Nothing in a named column says whether it was read off the image. If it was, the class's own
    mark on it passes for selection, so a finding that depends on the reading has to say so.
    """
    (low,), (high,) = estimates.select(["selection"]).intervals(0.95)
    if not low * high > 0:
        return None
    features = _all_as_features(sample)
    sample = replace(sample, features=features)
    cells, model, counts = sample.cells, CellMeans(sample), split.counts[None]
    propensities = [own[0] for own in model.propensities(counts)]
    outcomes = [model.outcome(counts, arm).values[0] for arm in cells.arms]
    found = balancing.correct(sample, split.counts, propensities, outcomes)
    weights = sample.weighted(split.counts)
    selection, marks = 0.0, np.zeros(features.values.shape[1])
    for group, rows in enumerate(sample.groups):
        in_group = shares_of(weights[rows]) @ features.values[rows]
        for arm in sample.modelled_arms:
            cell = cells[group, arm]
            loading = -_SIGNS[group] * split.means[Key("share", group, arm)][0]
            selection += loading * found.values[Key("potential", group, arm)]
            difference = in_group - shares_of(weights[cell]) @ features.values[cell]
            marks += (
                loading * found.slopes[group, arm] * (difference - found.imbalances[group, arm])
            )
    kept = selection / estimates["selection"]
    if kept > 0.75 or (kept > 0.5 and abs(selection) > (high - low) / 2):
        return None
    count = sample.given_columns
    by_term = pd.Series(np.sign(high) * marks[:count]).groupby(features.matrix.terms[:count]).sum()
    largest = by_term.nlargest(_NAMED)
    leading = largest[largest >= min(largest.max(), largest.max() / 4)]
    return Dependence(list(leading.index), float(selection))


def _all_as_features(sample: Sample) -> ImageFeatures:
    """The user's own covariates, and then the settings."""
    count = sample.given_columns
    matrix = sample.covariates.select(np.arange(len(sample.covariates.names)) < count)
    none = matrix.select(np.zeros(count, bool))
    widths, flags, fewest = np.full(count, count), np.zeros(count, bool), 0
    if (own := sample.features) is not None:
        columns = own.values[: len(sample)]
        matrix = matrix.beside(columns, own.matrix.names, own.matrix.terms, own.matrix.shift)
        widths, flags, fewest = np.r_[widths, own.widths], np.r_[flags, own.flags], own.fewest
    weights, units = sample.weighted(np.ones(len(sample))), np.arange(len(sample))
    return ImageFeatures(
        matrix, widths, flags, none, sample.group, sample.arm, weights, units, units, fewest
    )

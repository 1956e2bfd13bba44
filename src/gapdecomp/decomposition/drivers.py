"""Attributing selection to the covariates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.decomposition.deferred import Deferred
from gapdecomp.decomposition.estimands import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.nuisance import Linear
from gapdecomp.decomposition.sample import Sample
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import by_cluster

REMAINDER = "(remainder)"
WITH_ERRORS = 50
MOST_COLUMNS = 200  # past this the covariates are vectors, whose single columns are not tested
_SHOWN = 15
_SIGNS = {FOCAL: 1, REFERENCE: -1}


@dataclass(frozen=True)
class Drivers:
    """Each term's part of each group's Cov(D, effect), and the errors of their differences."""

    table: pd.DataFrame
    errors: Array
    df: float = np.inf

    def tidy(self, level: float) -> pd.DataFrame:
        values = self.table["estimate"].to_numpy()
        alone = Estimates(tuple(self.table["term"]), values, np.diag(self.errors**2), self.df)
        return self.table.join(alone.tidy(level=level).drop(columns=["term", "estimate"]))


class Attribution(Deferred[Drivers]):
    """A fit's drivers. Stored pickles name this class."""

    @classmethod
    def of(
        cls, sample: Sample, split: Split, linear: Linear | None, estimates: Estimates
    ) -> Attribution:
        covariances = estimates.select([f"covariance:{group}" for group in GROUPS])
        return cls(_Source(sample, split, linear, covariances.without_rows()).drivers, sample.size)


def shortened(drivers: pd.DataFrame) -> pd.DataFrame:
    """The largest drivers, one row for all the others, and the remainder."""
    if len(drivers) <= _SHOWN + 2:
        return drivers
    rest = drivers.iloc[_SHOWN:-1]
    others = {"term": f"({len(rest):,} others)", **rest[["focal", "reference", "estimate"]].sum()}
    return pd.concat([drivers.head(_SHOWN), pd.DataFrame([others]), drivers.tail(1)])


@dataclass(frozen=True, eq=False)
class _Source:
    """A term's part is its slope in the effect, times its covariance with the class.

    The annotations come first. A setting's part is what it adds to theirs.
    """

    sample: Sample
    split: Split
    linear: Linear | None  # the outcome model, if it is a linear one
    covariances: Estimates

    def drivers(self) -> Drivers:
        sample = self.sample
        owners = list(sample.covariates.terms)
        by_column = np.array([self._slopes(g) * self._with_class[g] for g in GROUPS])
        if sample.features is not None and self.split.corrections is not None:
            owners += sample.features.coded.matrix.terms
            by_column = np.hstack([by_column, self.split.corrections.parts])
        codes, terms = pd.factorize(np.array(owners, dtype=object))
        parts = [np.bincount(codes, by_column[g]) for g in GROUPS]
        order = np.argsort(-np.abs(parts[FOCAL] - parts[REFERENCE]), kind="stable")
        by_group = [
            np.r_[parts[g][order], self.covariances[f"covariance:{g}"] - parts[g].sum()]
            for g in GROUPS
        ]
        table = pd.DataFrame(
            {
                "term": [*terms[order], REMAINDER],
                "focal": by_group[FOCAL],
                "reference": by_group[REFERENCE],
                "estimate": by_group[FOCAL] - by_group[REFERENCE],
            }
        )
        # The remainder gets none: where the model is right, its first-order error vanishes.
        errors = np.full(len(table), np.nan)
        codes = codes[: len(sample.covariates.terms)]
        if self.linear is not None and sample.given_columns <= MOST_COLUMNS:
            at = np.flatnonzero(np.isin(order, codes))[:WITH_ERRORS]
            errors[at] = self._errors(1.0 * (codes[:, None] == order[at]))
        return Drivers(table, errors, float(self.covariances.df))

    @cached_property
    def _weights(self) -> Array:
        return self.sample.weighted(self.split.kept.astype(float))

    def _shares(self, group: int) -> Array:
        weights = self._weights[self.sample.groups[group]]
        return np.asarray(weights / weights.sum())

    def _centred_class(self, group: int) -> Array:
        d = self.sample.treatment[self.sample.groups[group]]
        return np.asarray(d - self._shares(group) @ d)

    @cached_property
    def _with_class(self) -> list[Array]:
        """Each group's Cov(D, X)."""
        x = self.sample.covariates.values
        return [
            ((self._shares(g) * self._centred_class(g)) @ x[rows])[1:]
            for g, rows in enumerate(self.sample.groups)
        ]

    def _slopes(self, group: int) -> Array:
        if not self.sample.covariates.names:
            return np.zeros(0)
        treated = self.split.outcomes[TREATED]
        untreated = self.split.outcomes[UNTREATED]
        if untreated.slopes is not None and treated.slopes is not None:
            return np.asarray(treated.slopes[group] - untreated.slopes[group])
        # Those of the linear function nearest to a non-linear model's effects.
        rows = self.sample.groups[group]
        shares = self._shares(group)
        x = self.sample.covariates.columns[rows]
        centred = x - shares @ x
        normal = centred.T @ (centred * shares[:, None]) + np.diag(1e-9 * self.sample.variances)
        effects = (treated.values - untreated.values)[0, rows]
        return np.asarray(linalg.cho_solve(linalg.cho_factor(normal), (shares * effects) @ centred))

    def _errors(self, members: Array) -> Array:
        """The error of each term's part. ``members`` flags each one's columns."""
        sample = self.sample
        by_row = self._through_covariances(members)
        for arm in sample.modelled_arms:
            self._add_through_slopes(by_row, members if arm == TREATED else -members, arm)
        factor, _ = sample.clustering.correction(self._weights)
        values = by_cluster(by_row.T, sample.clusters)
        return np.asarray(np.sqrt(factor * np.einsum("ij,ij->i", values, values)))

    def _through_covariances(self, members: Array) -> Array:
        sample = self.sample
        out = np.empty((len(sample), members.shape[1]))
        for group, rows in enumerate(sample.groups):
            shares = self._shares(group)
            effects = sample.covariates.columns[rows] @ (members * self._slopes(group)[:, None])
            effects -= shares @ effects
            effects *= self._centred_class(group)[:, None]
            effects -= shares @ effects
            np.multiply(_SIGNS[group] * shares[:, None], effects, out=out[rows])
        out *= sample.clustering.in_means(sample.group, self._weights)[:, None]
        return out

    def _add_through_slopes(self, by_row: Array, members: Array, arm: int) -> None:
        assert self.linear is not None
        sample = self.sample
        # The model was fitted to the distinct rows. Each row has its own influence.
        design = replace(self.linear.design, matrix=sample.covariates.values, blocks=sample.groups)
        weights = self._weights if self.linear.weighted else self.split.kept * 1.0
        cells = sample.cells.of_arm(arm)
        if (weights == 1).all():
            normal = design.assemble(list(sample.grams[:, arm, None]))[0]
        else:
            normal = design.assemble([design.gram(weights[None], cell) for cell in cells])[0]
        normal[np.diag_indices_from(normal)] += 1e-10 * np.diag(normal) + 1e-100
        contrasts = np.zeros((design.size, members.shape[1]))
        for group, index in enumerate(design.index):
            contrasts[index[1:]] += _SIGNS[group] * members * self._with_class[group][:, None]
        solved = linalg.cho_solve(linalg.cho_factor(normal), contrasts)
        residuals = weights * (sample.outcome - self.split.outcomes[arm].values[0])
        for cell, index in zip(cells, design.index, strict=True):
            by_row[cell] += residuals[cell, None] * (design.matrix[cell] @ solved[index])

"""A classifier's rates in each group, and the gaps between groups. Every analysis uses these.

A rate is the share of some cells of the confusion table among some others. One that is added to
``RATES`` appears wherever a result lists rates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Influence, correction
from gapdecomp.inference.intervals import wilson
from gapdecomp.inference.rare_events import Guard, Proportion
from gapdecomp.inputs import arguments
from gapdecomp.inputs.rows import Rows

TRUE_NEGATIVE, FALSE_POSITIVE, FALSE_NEGATIVE, TRUE_POSITIVE = EVERY_IMAGE = (0, 1, 2, 3)
WITH_CLASS = (FALSE_NEGATIVE, TRUE_POSITIVE)
WITHOUT_CLASS = (TRUE_NEGATIVE, FALSE_POSITIVE)


def confusion(has_class: Array, predicted: Array) -> Array:
    """Each row's cell of the confusion table, from two arrays of 0 and 1."""
    return np.asarray(2 * has_class.astype(np.int8) + predicted.astype(np.int8))


@dataclass(frozen=True)
class Rate:
    name: str  # in tables
    label: str  # in sentences and figures
    counted: tuple[int, ...]  # none for a measure that is no share of cells, such as the AUC
    among: tuple[int, ...]
    better: int = 1  # -1 if less of it is better, and 0 if neither

    @property
    def given_truth(self) -> bool:
        """Whether it is among the images with the class or those without it.

        Any other rate moves with the class's prevalence, even where no image is treated otherwise.
        """
        return self.among in (WITH_CLASS, WITHOUT_CLASS)

    def flags(self, cells: Array) -> tuple[Array, Array]:
        """For rows in these ``cells``: 1 in the numerator, and True in the denominator."""
        counted, among = (np.isin(EVERY_IMAGE, own) for own in (self.counted, self.among))
        return counted[cells].astype(float), among[cells]

    def by_group(self, rows: Rows, cells: Array) -> GroupMeans:
        return GroupMeans.of(rows, *self.flags(cells))


RECALL = Rate("recall", "recall", (TRUE_POSITIVE,), WITH_CLASS)
FALSE_ALARM = Rate("false_alarm", "false-alarm rate", (FALSE_POSITIVE,), WITHOUT_CLASS, better=-1)
PRECISION = Rate("precision", "precision", (TRUE_POSITIVE,), (FALSE_POSITIVE, TRUE_POSITIVE))
RATES = (RECALL, FALSE_ALARM, PRECISION)  # each class has its own
ACCURACY = Rate("accuracy", "accuracy", (TRUE_NEGATIVE, TRUE_POSITIVE), EVERY_IMAGE)


class Linearised(NamedTuple):
    """A statistic in every group, and the influence on it of the rows ``at``."""

    at: Array
    weights: Array
    means: Array
    influence: Array

    @classmethod
    def of(cls, rows: Rows, values: Array, among: Array) -> Linearised:
        """For the weighted mean of ``values`` among some rows."""
        at = np.flatnonzero(among if rows.weights is None else among & (rows.weights > 0))
        group = rows.group[at]
        weights = np.ones(len(at)) if rows.weights is None else rows.weights[at]
        totals = np.bincount(group, weights, len(rows.levels))
        with np.errstate(invalid="ignore"):
            means = np.bincount(group, weights * values[at], len(totals)) / totals
        influence = weights * (values[at] - means[group]) / totals[group]
        if rows.clusters is not None and len(at):
            influence *= Clustering(rows.clusters.codes[at]).in_means(group, weights)
        if rows.copies is not None and len(at):
            copies = rows.copies.take(at)
            by_group = sparse.csr_array(
                (influence, (group, np.arange(len(at)))), (len(means), len(at))
            )
            shift, growth = correction(copies, by_group)
            means = np.clip(means + shift, values[at].min(), values[at].max())
            influence *= copies.corrections * growth[group]
        return cls(at, weights, means, influence)

    def unbiased(self, rows: Rows) -> Linearised:
        """With n - 1 under a variance in place of n. The clusters' jackknife has that already."""
        if rows.clusters is not None:
            return self
        group = rows.group[self.at]
        counts = np.bincount(group)[group]
        return self._replace(influence=self.influence * np.sqrt(counts / np.maximum(counts - 1, 1)))


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """One variable's weighted mean in every group, among some rows. A group with none has NaN."""

    values: Array
    counts: Array  # of rows
    sizes: Array  # Kish's effective counts
    units: Array  # rows, or clusters
    variances: Array
    dfs: Array
    covariance: Any = None  # sparse; only clusters make groups covary

    @classmethod
    def of(cls, rows: Rows, values: Array, among: Array) -> GroupMeans:
        return cls.of_linearised(rows, Linearised.of(rows, values, among))

    @classmethod
    def of_linearised(cls, rows: Rows, linearised: Linearised) -> GroupMeans:
        at, weights, means, influence = linearised
        group = rows.group[at]
        count = len(means)
        counts = np.rint(np.bincount(group, rows.counts[at], count)).astype(np.intp)
        with np.errstate(invalid="ignore"):
            sizes = np.bincount(group, weights, count) ** 2 / np.bincount(group, weights**2, count)
        if rows.clusters is None or not len(at):
            variances = np.bincount(group, influence**2, count)
            return cls(means, counts, sizes, counts, variances, np.full(count, np.inf))

        places = (group, rows.clusters.codes[at])
        shape = (count, len(rows.clusters.levels))
        sums = sparse.csr_array((influence, places), shape)
        held = sparse.csr_array((weights, places), shape)
        held.sum_duplicates()
        most = np.inf
        if rows.places is not None:
            sums, most = rows.places.project(sums, rows.clusters.levels), rows.places.df
        covariance = sums @ sums.T
        units, sizes = (
            np.minimum(np.diff(held.indptr), counts),
            np.minimum(sizes, np.maximum(counts, 1)),
        )
        effective = [effective_count(own) for own in np.split(held.data, held.indptr[1:-1])]
        dfs = np.clip(np.round(effective) - 1, 1, most)
        sizes = np.where(units == 1, 1, sizes)  # one cluster shows nothing of how clusters differ
        return cls(means, counts, sizes, units, covariance.diagonal(), dfs, covariance)

    def intervals(self, level: float) -> tuple[Array, Array]:
        """Wilson's, for means that are rates."""
        return rate_intervals(self.values, self.variances, self.sizes, self.dfs, level)

    def proportion(self, group: int, coefficient: float = 1.0) -> Proportion:
        """A group's rate, as a part of some estimate."""
        return Proportion(coefficient, *self._proportions[group])

    @cached_property
    def _proportions(self) -> Any:
        worth = _worth(self.values, self.variances, self.sizes)
        return np.transpose([np.clip(self.values, 0, 1), worth]).tolist()

    def estimates(self, *, rates: bool = True) -> Estimates:
        """The means themselves, named by their groups' codes, and otherwise as in ``gaps``."""
        known = self.units >= 2
        guarded = np.flatnonzero(known).tolist() if rates else ()
        return Estimates(
            tuple(map(str, range(len(known)))),
            self.values,
            np.where(np.outer(known, known), self._joint, np.nan),
            self.dfs,
            guards={str(g): Guard((self.proportion(g),), 0, 1) for g in guarded},
        )

    def gaps(self, groups: Sequence[int], reference: int, *, rates: bool = True) -> Estimates:
        """Each group's mean minus the reference's, named by the group's code.

        A gap has no error unless both sides have two independent units. If the means are ``rates``,
        its interval and p-value allow for few events. Without clusters it has the two-sample t's
        degrees of freedom, which keep the smallest p-values valid in cells of a dozen rows.
        """
        own = np.asarray(groups, np.intp)
        joint = self._joint
        contrast = np.eye(len(joint))[own]
        contrast[:, reference] -= 1
        known = np.minimum(self.units[own], self.units[reference]) >= 2
        if np.isinf(self.dfs).all():
            dfs = np.maximum(1, np.nan_to_num(self.sizes[own] + self.sizes[reference]) - 2)
        else:
            dfs = np.minimum(self.dfs[own], self.dfs[reference])
        against = self.proportion(reference, -1)
        guarded = own[known] if rates else ()
        return Estimates(
            tuple(map(str, own)),
            self.values[own] - self.values[reference],
            np.where(np.outer(known, known), contrast @ joint @ contrast.T, np.nan),
            dfs,
            guards={str(g): Guard((self.proportion(g), against), -1, 1) for g in guarded},
        )

    def ratios(self, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """Each mean over each other, and its limits from the means' own (Donner and Zou 2012).

        Rows are numerators and columns denominators. No mean may be negative.
        """
        means, errors = self.values, np.sqrt(self.variances)
        low = np.maximum(low, 0)
        with np.errstate(all="ignore"):
            correlation = np.nan_to_num(self._joint / np.outer(errors, errors))
            product = np.outer(means, means) - correlation * np.outer(means - low, high - means)
            above, below = low * (2 * means - low), high * (2 * means - high)
            root = np.sqrt(np.maximum(product**2 - np.outer(above, below), 0))
            lower = np.where(above[:, None] == 0, 0, above[:, None] / (product + root))
            return means[:, None] / means, lower, 1 / lower.T

    @property
    def _joint(self) -> Array:
        if self.covariance is None:
            return np.diag(self.variances)
        joint: Array = self.covariance.toarray().astype(float)
        np.fill_diagonal(joint, self.variances)
        return joint


def rate_gap(rows: Rows, counted: Array, among: Array, name: str, rates: bool = True) -> Estimates:
    """In a pair of groups, the focal rate minus the reference's, with its influence values."""
    own = Linearised.of(rows, counted, among)
    by_row = np.zeros((1, len(rows)))
    by_row[0, own.at] = np.where(rows.group[own.at] == 1, own.influence, -own.influence)
    gap = GroupMeans.of_linearised(rows, own).gaps([1], 0, rates=rates).select({"1": name})
    return replace(gap, influence=Influence.of_rows(by_row, rows.keys.joined))


def rate_intervals(
    rates: Array, variances: Array, sizes: Array, df: float | Array, level: float
) -> tuple[Array, Array]:
    """Wilson's intervals, for rates from effectively ``sizes`` rows."""
    tail = (1 - arguments.number(level, "level", 0, 1)) / 2
    return wilson(np.clip(rates, 0, 1), _worth(rates, variances, sizes), df, tail)


def _worth(rates: Array, variances: Array, sizes: Array) -> Array:
    """The count that a rate's error implies (Korn and Graubard 1998), if that is less."""
    spread = rates * (1 - rates)
    with np.errstate(all="ignore"):
        implied = np.where((variances > 0) & (spread > 1e-12), spread / variances, np.inf)
    return np.asarray(np.minimum(implied, sizes))


def levels_down(before: float, after: float, *, ahead_lost: bool, net_gain: float) -> bool:
    """Whether a gap closed, or was overturned, more by one group's loss than by the other's gain.

    ``ahead_lost`` says that the group that was better served is shown to have lost. ``net_gain`` is
    the two groups' changes together, signed so that a positive one is an improvement.
    """
    closed = abs(after) < abs(before) or before * after < 0
    return bool(closed and ahead_lost and net_gain < 0)

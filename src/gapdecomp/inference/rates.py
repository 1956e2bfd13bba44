"""Rates and their gaps between groups, and whether there are enough images for them.

A rate is the share of some cells of the confusion table among some others. One that is added to
``RATES`` appears wherever a result lists rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, effective_count, note
from gapdecomp.errors import counted
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.folds import units_in
from gapdecomp.inference.influence import Clustering, Influence, correction
from gapdecomp.inference.intervals import Guard, Proportion, wilson
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.rows import Rows

TRUE_NEGATIVE, FALSE_POSITIVE, FALSE_NEGATIVE, TRUE_POSITIVE = EVERY_IMAGE = (0, 1, 2, 3)
WITH_CLASS = (FALSE_NEGATIVE, TRUE_POSITIVE)
WITHOUT_CLASS = (TRUE_NEGATIVE, FALSE_POSITIVE)


def confusion(has_class: Array, predicted: Array) -> Array:
    return 2 * has_class.astype(np.int8) + predicted.astype(np.int8)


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

    def by_group(self, rows: Rows, cells: Array) -> "GroupMeans":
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
    def of(cls, rows: Rows, values: Array, among: Array) -> Self:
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
            places = (group, np.arange(len(at)))
            by_group = sparse.csr_array((influence, places), (len(means), len(at)))
            shift, growth = correction(copies, by_group)
            means = np.clip(means + shift, values[at].min(), values[at].max())
            influence *= copies.corrections * growth[group]
        return cls(at, weights, means, influence)

    def unbiased(self, rows: Rows) -> Self:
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
    def of(cls, rows: Rows, values: Array, among: Array) -> Self:
        return cls.of_linearised(rows, Linearised.of(rows, values, among))

    @classmethod
    def of_linearised(cls, rows: Rows, linearised: Linearised) -> Self:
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
        units = np.minimum(np.diff(held.indptr), counts)
        sizes = np.minimum(sizes, np.maximum(counts, 1))
        effective = [effective_count(own) for own in np.split(held.data, held.indptr[1:-1])]
        dfs = np.clip(np.round(effective) - 1, 1, most)
        sizes = np.where(units == 1, 1, sizes)  # one cluster shows nothing of how clusters differ
        return cls(means, counts, sizes, units, covariance.diagonal(), dfs, covariance)

    def intervals(self, level: float) -> tuple[Array, Array]:
        return rate_intervals(self.values, self.variances, self.sizes, self.dfs, level)

    def proportion(self, group: int, coefficient: float = 1.0) -> Proportion:
        return Proportion(coefficient, *self._proportions[group])

    @cached_property
    def _proportions(self) -> Any:
        worth = _worth(self.values, self.variances, self.sizes)
        return np.transpose([np.clip(self.values, 0, 1), worth]).tolist()

    def estimates(self, *, rates: bool = True) -> Estimates:
        """The means themselves, named by their groups' codes, and otherwise as in ``gaps``."""
        known = self.units >= 2
        guarded = np.flatnonzero(known).tolist() if rates else ()
        guards = {str(g): Guard((self.proportion(g),), 0, 1) for g in guarded}
        names = tuple(map(str, range(len(known))))
        covariance = np.where(np.outer(known, known), self._joint, np.nan)
        return Estimates(names, self.values, covariance, self.dfs, guards=guards)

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
        guards = {str(g): Guard((self.proportion(g), against), -1, 1) for g in guarded}
        gaps = self.values[own] - self.values[reference]
        covariance = np.where(np.outer(known, known), contrast @ joint @ contrast.T, np.nan)
        return Estimates(tuple(map(str, own)), gaps, covariance, dfs, guards=guards)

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
    tail = (1 - arguments.number(level, "level", 0, 1)) / 2
    return wilson(np.clip(rates, 0, 1), _worth(rates, variances, sizes), df, tail)


def _worth(rates: Array, variances: Array, sizes: Array) -> Array:
    """The count that a rate's error implies (Korn and Graubard 1998), if that is less."""
    spread = rates * (1 - rates)
    with np.errstate(all="ignore"):
        implied = np.where((variances > 0) & (spread > 1e-12), spread / variances, np.inf)
    return np.minimum(implied, sizes)


def levels_down(before: float, after: float, *, ahead_lost: bool, net_gain: float) -> bool:
    """Whether a gap closed, or was overturned, more by one group's loss than by the other's gain.

    ``ahead_lost`` says that the group that was better served is shown to have lost. ``net_gain`` is
    the two groups' changes together, signed so that a positive one is an improvement.
    """
    closed = abs(after) < abs(before) or before * after < 0
    return bool(closed and ahead_lost and net_gain < 0)


def placements(group: Array, has_class: Array, scores: Array, weights: Array) -> Array:
    """The share of its group's images of the other class that each image is on the right side of.

    A tie counts half. A row whose group lacks the other class has NaN.
    """
    found = np.full(len(scores), np.nan)
    for code in np.unique(group):
        at = np.flatnonzero(group == code)
        ranks = np.unique(scores[at], return_inverse=True)[1]
        tied = np.array([np.bincount(ranks, weights[at] * (has_class[at] == k)) for k in (0, 1)])
        if tied.any(axis=1).all():
            below = (tied.cumsum(axis=1) - tied / 2) / tied.sum(axis=1, keepdims=True)
            found[at] = np.where(has_class[at], below[0, ranks], 1 - below[1, ranks])
    return found


def auc_by_group(rows: Rows, has_class: Array, scores: Array) -> tuple[GroupMeans, Linearised]:
    """The mean placement of either class, with the variance of DeLong and others (1988).

    Summing the influence values within clusters is Obuchowski's (1997) extension. The scarcer class
    sets the degrees of freedom, and how much an AUC near 1 is worth.
    """
    placed = placements(rows.group, has_class, scores, rows.weights_or_ones)
    classes = [
        Linearised.of(rows, placed, own & ~np.isnan(placed)).unbiased(rows)
        for own in (has_class, ~has_class)
    ]
    both = Linearised(*map(np.concatenate, zip(*classes, strict=True)))
    both = both._replace(means=classes[0].means)
    if rows.copies is not None:  # the checked rows of each class move it
        plain = Linearised.of(replace(rows, copies=None), placed, ~np.isnan(placed)).means
        both = both._replace(means=np.clip(classes[0].means + classes[1].means - plain, 0, 1))
    present, absent = (GroupMeans.of_linearised(rows, own) for own in classes)
    sizes = 3 / (1 / present.sizes + 1 / absent.sizes)  # exact for scores that tell nothing
    units, dfs = np.minimum(present.units, absent.units), np.minimum(present.dfs, absent.dfs)
    return replace(GroupMeans.of_linearised(rows, both), sizes=sizes, units=units, dfs=dfs), both


def shortage(
    rows: Rows, wanted: int, name: str | None = None, *, clusters: bool = False
) -> Diagnostic | None:
    """Why the thinnest group falls short: in all, or with the class ``name`` or without it.

    With ``clusters`` it counts those, if there are any. The value ``needed`` is the size of table
    that would be enough at these rates, or None if the group has nothing.
    """
    assert rows.groups is not None
    sides = [""] if name is None else [f" without {name}", f" with {name}"]
    cells = rows.group if name is None else 2 * rows.group + rows[name].astype(np.intp)
    length, codes = len(sides) * len(rows.levels), rows.cluster_codes if clusters else None
    counts = rows.count(cells, length) if codes is None else units_in(cells, codes, length)
    if (fewest := int(counts.min())) >= wanted:
        return None
    group, side = divmod(int(counts.argmin()), len(sides))
    wording = "{group} has {fewest}{side}, and needs {wanted}"
    who = coding.named_level(rows.levels[group], rows.groups.name)
    has = counted(fewest, "image" if codes is None else "cluster")
    needed = math.ceil(len(rows.frame) * wanted / fewest) if fewest else None
    values = {"group": who, "fewest": has, "side": sides[side], "wanted": wanted, "needed": needed}
    return note("too_thin", wording, **values)

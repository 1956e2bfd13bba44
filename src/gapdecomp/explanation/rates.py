"""Each group's accuracy, recall, false-alarm rate and precision."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.explanation.labels import Truth
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.intervals import wilson
from gapdecomp.inference.rare_events import Guarded, Proportion
from gapdecomp.inputs import arguments
from gapdecomp.inputs.rows import Rows

RECALL = "recall"
FALSE_ALARM = "false_alarm"
PRECISION = "precision"
ACCURACY = "accuracy"
ALL_CLASSES = ""


class Kind(NamedTuple):
    """A rate, and the class that it is about: its level, and its code among the rows."""

    rate: str
    level: Any = ALL_CLASSES
    code: int = -1

    def among(self, true: Array, predicted: Array) -> Array:
        """Flag the rows of the denominator."""
        if self.rate == FALSE_ALARM:
            return np.asarray(true != self.code)
        if self.rate == ACCURACY:
            return np.ones(len(true), bool)
        return np.asarray((true if self.rate == RECALL else predicted) == self.code)

    def counted(self, true: Array, predicted: Array) -> Array:
        """1 for the rows of the numerator."""
        return np.asarray(predicted == (self.code if self.rate == FALSE_ALARM else true), float)

    @property
    def sign(self) -> int:
        """1 if more of it is better."""
        return -1 if self.rate == FALSE_ALARM else 1


def kinds(truth: Truth) -> Iterator[Kind]:
    """Recall and false alarms come first, since accuracy can hide both."""
    classes = [(1, truth.positive)] if truth.binary else list(enumerate(truth.levels))
    for rate in (RECALL, FALSE_ALARM, PRECISION):
        yield from (Kind(rate, level, code) for code, level in classes)
    yield Kind(ACCURACY)


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """One variable's mean in every group, among some rows. A group with none has NaN."""

    values: Array
    counts: Array
    sizes: Array  # Kish's effective counts
    units: Array  # rows, or clusters
    variances: Array
    shared: Array  # each mean's covariance with the reference's
    dfs: Array
    reference: int

    @classmethod
    def of(cls, rows: Rows, values: Array, among: Array, reference: int) -> GroupMeans:
        at = np.flatnonzero(among if rows.weights is None else among & (rows.weights > 0))
        count = len(rows.levels)
        group = rows.group[at]
        weights = np.ones(len(at)) if rows.weights is None else rows.weights[at]
        counts = np.bincount(group, minlength=count)
        totals = np.bincount(group, weights, count)
        with np.errstate(invalid="ignore"):
            means = np.bincount(group, weights * values[at], count) / totals
            sizes = totals**2 / np.bincount(group, weights**2, count)
        influence = weights * (values[at] - means[group]) / totals[group]
        if rows.clusters is None or not len(at):
            variances = np.bincount(group, influence**2, count)
            unlimited = np.full(count, np.inf)
            return cls(means, counts, sizes, counts, variances, 0 * means, unlimited, reference)

        clusters = rows.clusters.codes[at]
        influence *= Clustering(clusters, jackknife=True).in_means(group, weights)
        shape = (count, len(rows.clusters.levels))
        sums, held = (sparse.csr_array((v, (group, clusters)), shape) for v in (influence, weights))
        held.sum_duplicates()  # scipy 1.13.0 does not
        covariance = (sums @ sums.T).toarray()
        dfs = [
            max(1, round(effective_count(own)) - 1)
            for own in np.split(held.data, held.indptr[1:-1])
        ]
        units = np.diff(held.indptr)
        sizes = np.where(units == 1, 1, sizes)  # one cluster shows nothing of how clusters differ
        shared = covariance[reference]
        return cls(
            means,
            counts,
            sizes,
            units,
            np.diag(covariance),
            shared,
            np.array(dfs, float),
            reference,
        )

    @property
    def rate_sizes(self) -> Array:
        """The count that a rate's error implies (Korn and Graubard 1998), if that is less."""
        spread = self.values * (1 - self.values)
        with np.errstate(all="ignore"):
            implied = np.where(
                (self.variances > 0) & (spread > 1e-12), spread / self.variances, np.inf
            )
        return np.asarray(np.minimum(implied, self.sizes))

    def rate_intervals(self, level: float) -> tuple[Array, Array]:
        tail = (1 - arguments.number(level, "level", 0, 1)) / 2
        return wilson(np.clip(self.values, 0, 1), self.rate_sizes, self.dfs, tail)

    def rate(self, group: int, coefficient: float) -> Proportion:
        return Proportion(coefficient, np.clip(self.values[group], 0, 1), self.rate_sizes[group])

    def own(self, group: int, rates: Sequence[Proportion]) -> Guarded:
        """One group's mean, which is made of ``rates``."""
        return Guarded(self.values[group], np.sqrt(self.variances[group]), self.dfs[group], rates)

    def gap(self, group: int, rates: Sequence[Proportion] | None = None) -> Guarded | None:
        """A group minus the reference, if both have two independent units.

        The means are themselves rates, unless the ``rates`` within the gap are given.
        """
        pair = [group, self.reference]
        if self.units[pair].min() < 2:
            return None
        if rates is None:
            rates = [self.rate(group, 1), self.rate(self.reference, -1)]
        variance = max(0, self.variances[pair].sum() - 2 * self.shared[group])
        gap = self.values[group] - self.values[self.reference]
        return Guarded(gap, np.sqrt(variance), self.dfs[pair].min(), rates)


Rates = dict[Kind, GroupMeans]


def measure(rows: Rows, truth: Truth, true: Array, predicted: Array, reference: int) -> Rates:
    return {
        kind: GroupMeans.of(
            rows, kind.counted(true, predicted), kind.among(true, predicted), reference
        )
        for kind in kinds(truth)
    }


def rate_table(by_model: dict[str, Rates], groups: list[Any], level: float) -> pd.DataFrame:
    records = []
    for model, rates in by_model.items():
        for kind, means in rates.items():
            columns = zip(
                groups, means.counts, means.values, *means.rate_intervals(level), strict=True
            )
            records += [(model, group, kind.level, kind.rate, *rest) for group, *rest in columns]
    names = ["model", "group", "class", "rate", "n", "estimate", "conf_low", "conf_high"]
    return pd.DataFrame(records, columns=names)

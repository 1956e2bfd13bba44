"""The recall gap, split by the settings in which each group has the class.

This is Kitagawa's symmetric decomposition, for any settings: the groups' difference in them is
valued at the mean of the two groups' slopes. It compares class images with class images, so it
needs no assumption about the others, and it is descriptive.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.balancing import Slopes
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.resampling import with_draws
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED, shares_of
from gapdecomp.decomposition.settings import POOLED, VECTORS
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.moments import linearise
from gapdecomp.inference.rates import GroupMeans
from gapdecomp.inputs.rows import Rows

_NO_KIND = "(none of these)"
_BOTH = np.array([0.5, 0.5])
_OVERLAP = 0.05  # of its own rows, how many a 0/1 column may share with the other kinds


class KindRate(NamedTuple):
    """A kind's ``"share"`` of a group's class images, or its ``"recall"``: the mean outcome."""

    rate: str
    kind: str
    group: int
    size: float  # the effective rows behind it


@dataclass(frozen=True, eq=False)
class RecallSplit:
    terms: Estimates
    settings: Sequence[str]  # those whose parts sum to composition. Categories come as their kinds.
    rates: Estimates
    kinds: Sequence[KindRate]  # what each of the ``rates`` is


def part_of(setting: str) -> str:
    return f"composition[{setting}]"


def split_recall(
    sample: Sample, split: Split, rows: Rows, bootstrap: Bootstrap | None
) -> RecallSplit:
    """``rows`` are the sample's. A bootstrap perturbs the slopes and the means."""
    images = _ClassImages(sample, split)
    inputs = images.inputs()
    if bootstrap is not None:
        inputs, _ = with_draws(inputs, sample, bootstrap)
    terms = inputs.derive(images.define, jackknife=sample.clusters is not None)
    if sample.clusters is None and images.columns:
        terms = replace(terms, df=np.minimum(terms.df, images.degrees_of_freedom(inputs, terms)))
    noise = np.full(len(terms.names), 1e-12 * np.ptp(sample.outcome))
    named = images.parts(dict(zip(inputs.names, inputs.values[:, None], strict=True)))
    settings = [name for name in named if name not in images.features.kinds]
    return RecallSplit(terms.settled(noise, noise).compacted(), settings, *images.kind_rates(rows))


class _ClassImages:
    def __init__(self, sample: Sample, split: Split) -> None:
        assert sample.features is not None
        self.sample = sample
        self.features = features = sample.features
        self.weights = sample.weighted(split.counts)
        self.member = (sample.arm == TREATED) & (self.weights > 0)
        sizes = sample.cells.sizes.sum(axis=0)
        # The class's own slopes are no hint for themselves.
        hinted = split.corrections if sizes[UNTREATED] > sizes[TREATED] else None
        counts = np.r_[split.counts, np.zeros(len(features) - len(sample))]
        cells, ones = sample.cells.of_arm(TREATED), np.ones((len(sample), 1))
        hint = None if hinted is None else hinted.hint
        self.slopes = Slopes(features, cells, sample.outcome, counts, ones, hint)
        self.in_vectors = features.in_vectors
        self.terms = features.matrix.terms
        named: list[int] = np.flatnonzero(~self.in_vectors).tolist()
        columns = {j: features.values[: len(sample), j] + features.matrix.shift[j] for j in named}
        self.columns = {j: x for j, x in columns.items() if x[self.member].any()}
        without = (sample.arm == UNTREATED) & (self.weights > 0)
        varying = {self.terms[j] for j, x in self.columns.items() if np.ptp(x[without]) > 0}
        self.general = varying == {self.terms[j] for j in self.columns}

    def define(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """The terms of ``by_setting()``, from the ``inputs``."""
        nothing = np.zeros_like(given["gap"])

        def valued(gaps: str) -> Array:
            each = [given[f"slope:{j}"] * given[f"{gaps}:{j}"] for j in self.columns]
            return sum(each, given.get(f"{gaps}:vectors", nothing))

        out = {"total": given["gap"], "composition": valued("with")}
        out["within"] = out["total"] - out["composition"]
        if self.general:  # the rows without the class have every setting too
            out["general"] = valued("without")
            out["class_specific"] = out["composition"] - out["general"]
        return out | {part_of(name): part for name, part in self.parts(given).items()}

    def parts(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """Each setting's. A kind is measured against its family's mean, so none is a reference."""
        nothing = np.zeros_like(given["gap"])
        named: dict[str, Array] = {}
        flags = {j for own in self.families.get(None, {}).values() for j in own}
        for j in (j for j in self.columns if j not in flags):
            part = given[f"slope:{j}"] * given[f"with:{j}"]
            named[self.terms[j]] = named.get(self.terms[j], nothing) + part
        for term, kinds in self.families.items():
            columns = [j for own in kinds.values() for j in own]
            usual = sum(given[f"slope:{j}"] * given[f"mean:{j}"] for j in columns)
            for name, own in kinds.items():
                each = ((given[f"slope:{j}"] - usual) * given[f"with:{j}"] for j in own)
                named[name] = sum(each, nothing)
            if term is None:
                named[_NO_KIND] = sum((usual * given[f"with:{j}"] for j in columns), nothing)
        return named | ({VECTORS: given["with:vectors"]} if self.in_vectors.any() else {})

    def inputs(self) -> Estimates:
        """The slopes, and the groups' differences in the settings with the class and without."""
        sample, slopes = self.sample, self.slopes
        unseen, lower = slopes.left_out(self.in_vectors)
        arms = {"with": TREATED, "without": UNTREATED} if self.general else {"with": TREATED}
        found = {"gap": self._contrast(sample.outcome, TREATED)}
        through = self._pulls * unseen
        for (j, values), influence in zip(self.columns.items(), through, strict=True):
            found[f"slope:{j}"] = _BOTH @ slopes.coefficients[:, j], self._spread(influence)
            found[f"mean:{j}"] = self._contrast(values, TREATED, _BOTH)
            found |= {f"{name}:{j}": self._contrast(values, arm) for name, arm in arms.items()}
        for name, arm in arms.items() if self.in_vectors.any() else ():
            found[f"{name}:vectors"] = self._of_vectors(arm, unseen, _BOTH @ lower)
        values, by_row = map(np.array, zip(*found.values(), strict=True))
        df = sample.clustering.df(self.weights)
        return Estimates.of_rows(list(found), values, by_row, sample.keys, df)

    @cached_property
    def _pulls(self) -> Array:
        """Each class image's weight in the slope of each named column."""
        chosen = np.eye(len(self.in_vectors))[:, list(self.columns)]
        return np.asarray(self.slopes.dependence(chosen, _BOTH).T)

    def degrees_of_freedom(self, inputs: Estimates, terms: Estimates) -> Array:
        """Satterthwaite's. They are few if one group hardly has a kind that the other favours."""
        _, _, jacobian = linearise(self.define, inputs.names, inputs.values)
        slopes = [inputs.names.index(f"slope:{j}") for j in self.columns]
        parts = (jacobian[:, slopes] @ self._pulls) ** 2 * self.sample.outcome[self.member].var()
        variances = np.maximum(terms.errors**2, parts.sum(axis=1))
        squares = (parts**2).sum(axis=1)
        return np.where(squares > 0, variances**2 / np.maximum(squares, 1e-300), np.inf)

    def _shares(self, arm: int) -> Array:
        """By group, each row's share of its cell in one arm."""
        inside = (self.sample.group == np.c_[list(GROUPS)]) & (self.sample.arm == arm)
        return shares_of(self.weights * inside)

    def _contrast(self, values: Array, arm: int, by: Array | None = None) -> tuple[float, Array]:
        """The gap in a mean within one arm, or another sum ``by`` group; and its influence."""
        by = np.array([-1, 1]) if by is None else by
        shares = self._shares(arm)
        means = shares @ values
        return float(by @ means), by @ (shares * (values - means[:, None])) * self._in_cells

    @cached_property
    def _in_cells(self) -> Array:
        return self.sample.clustering.in_means(self.sample.cells.codes, self.weights)

    def _spread(self, of_class: Array) -> Array:
        out = np.zeros(len(self.sample))
        out[self.slopes.rows] = of_class
        return out

    def _of_vectors(self, arm: int, unseen: Array, lower: Array) -> tuple[float, Array]:
        """The slopes on the vectors, times the groups' difference in them within one arm."""
        size = len(self.sample)
        x = self.features.values[:size]
        predicted = x @ (_BOTH @ self.slopes.coefficients * self.in_vectors)
        value, _ = self._contrast(predicted, arm)
        _, influence = self._contrast(predicted - self._spread(lower), arm)
        shares = self._shares(arm)

        def imbalance(signs: Array) -> Array:
            low, high = (own[:, None] * (signs[:size] - own @ signs[:size]) for own in shares)
            return np.asarray((((high - low).T @ x) * self.in_vectors).T)

        gap = (shares[FOCAL] - shares[REFERENCE]) @ x * self.in_vectors
        key = np.r_[influence, np.zeros(len(self.features) - size)]
        dependence = self.slopes.dependence(gap, _BOTH)
        through = self.slopes.through_slopes(dependence, unseen, _BOTH, key, imbalance)
        return value, influence + self._spread(through)

    @cached_property
    def families(self) -> dict[str | None, dict[str, list[int]]]:
        """Kinds that exclude each other, with their columns.

        They are each setting in categories and, under None, the 0/1 columns that hardly overlap.
        """
        names = self.features.matrix.names
        found: dict[str | None, dict[str, list[int]]] = {}
        for term in self.features.kinds:
            own = [j for j in self.columns if self.terms[j] == term]
            found[term] = self._pooled(own, f"{term}={POOLED}")
        having = {
            j: x[self.member] > 0.5
            for j, x in self.columns.items()
            if self.features.flags[j] and names[j] == self.terms[j]
        }
        taken = np.zeros(self.member.sum(), bool)
        exclusive = []
        for j in sorted(having, key=lambda j: (-having[j].sum(), names[j])):
            if (having[j] & taken).sum() <= _OVERLAP * having[j].sum():
                exclusive.append(j)
                taken |= having[j]
        if len(exclusive) > 1:
            found[None] = self._pooled(sorted(exclusive), POOLED)
        return found

    def _pooled(self, columns: list[int], pooled: str) -> dict[str, list[int]]:
        """Each kind's columns, with those that are rare in both groups' class images as one."""
        names = self.features.matrix.names
        group = self.sample.group[self.member]
        most = {j: np.bincount(group, self.columns[j][self.member]).max() for j in columns}
        rare = [j for j in columns if round(most[j]) < self.features.fewest or names[j] == pooled]
        if len(rare) < 2:
            rare = []
        members = {names[j]: [j] for j in columns if j not in rare}
        return members | ({pooled: rare} if rare else {})

    def kind_rates(self, rows: Rows) -> tuple[Estimates, list[KindRate]]:
        """A kind that a group lacks has no recall there."""
        outcome = self.sample.outcome + self.sample.offset
        kinds, found = [], []
        for kind, columns in (one for own in self.families.values() for one in own.items()):
            inside = np.any([self.columns[j] > 0.5 for j in columns], axis=0)
            share = GroupMeans.of(rows, 1.0 * inside, self.member)
            recall = GroupMeans.of(rows, outcome, self.member & inside)
            for rate, means in (("share", share), ("recall", recall)):
                for group in (g for g in (FOCAL, REFERENCE) if means.counts[g]):
                    kinds.append(KindRate(rate, kind, group, means.sizes[group]))
                    found.append((means.values[group], means.variances[group], means.dfs[group]))
        values, variances, dfs = np.reshape(found, (-1, 3)).T
        names = tuple(f"{own.rate}[{own.kind}]" for own in kinds)
        return Estimates(names, values, np.diag(variances), dfs), kinds
